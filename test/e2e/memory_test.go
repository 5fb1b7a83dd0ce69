//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

func TestVarnishStaysWithinItsMemoryLimit(t *testing.T) {
	const page, file, largeFile = 30 << 10, 20 << 20, 400 << 20
	const pod = siteName + "-varnish-0"
	s := newSite(t)
	s.patch(`{"spec":{"replicas":1,"updateStrategy":{"type":"RollingUpdate"},"varnish":{"resources":{"limits":{"memory":"256Mi"}}}}}`)
	s.AwaitField("pod/"+pod, "{.spec.containers[0].resources.limits.memory}", "256Mi")
	s.awaitWhole(1)
	s.awaitNoFailures()
	framework.Equal(t, "the work directory's file system", s.Kubectl("exec", pod, "-c", "varnish", "--", "stat", "-f", "-c", "%T", "/var/lib/varnish"), "tmpfs\n")

	// download may run beside the test's goroutine, so it only marks a failure.
	download := func(clients, each, size int, cache, stall, want string) {
		got, err := s.TryKubectl("", "exec", "client", "--", "/toolbox", "download", fmt.Sprint("-clients=", clients), fmt.Sprint("-each=", each), "-stall="+stall,
			fmt.Sprintf("%sbytes?size=%d&cache=%s", siteURL, size, cache))
		if want := fmt.Sprintf("%d x 200 %s %d", clients*each, want, size); err != nil || strings.TrimSpace(got) != want {
			t.Errorf("want %s, have %s (%v)", want, got, err)
		}
	}
	download(4, 2000, page, "max-age=3600", "0s", "MISS") // several times what fits
	download(4, 100, page, "max-age=7200", "0s", "MISS")

	var slow sync.WaitGroup
	defer slow.Wait()
	slow.Go(func() { download(1, 1, largeFile, "private", "10s", "MISS") })
	slow.Go(func() { download(50, 1, file, "private", "10s", "MISS") })
	s.editVCL() // the compiler needs its share too
	slow.Wait()

	download(4, 100, page, "max-age=7200", "0s", "HIT")
	framework.Equal(t, "restarts of the containers", s.Kubectl("get", "pod/"+pod, "-o", "jsonpath={.status.containerStatuses[*].restartCount}"), "0 0")
	t.Log("peak memory in bytes:", s.Kubectl("exec", pod, "-c", "varnish", "--", "sh", "-c",
		"cat /sys/fs/cgroup/memory.peak /sys/fs/cgroup/memory/memory.max_usage_in_bytes 2>/dev/null; true"))
}
