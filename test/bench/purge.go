package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

// purgeRun is one Varnish pod with its purge endpoint open.
type purgeRun struct {
	*varnishPod
	client *http.Client
}

func benchPurge(ctx context.Context, b *bench) error {
	objects, flood := b.scaled(2000), b.scaled(10000)
	fmt.Printf("One Varnish pod with %d objects; medians; a flood of %d purges, half by URL and half by pattern\n\n", objects, flood)
	return b.withAgentSite(ctx, sharedVCL, 1, func(s *agentSite) error {
		r, err := s.startPurgeRun(ctx)
		defer r.stop()
		if err != nil {
			return err
		}
		var figures []figure
		record := func(name string, rounds int, do func(i int) error) {
			samples := make([]float64, rounds)
			for i := 0; i < rounds && err == nil; i++ {
				samples[i], err = timed(func() error { return do(i) })
			}
			figures = append(figures, figure{name: name, unit: "ms", ours: 1000 * medianOf(samples)})
		}
		page := func(i int) error { return r.send(ctx, http.MethodGet, r.URL(fmt.Sprint("/page/", i)), "") }
		err = inParallel(ctx, objects, func(_ context.Context, i int) error { return page(i) })
		record("a hit", objects, page)
		record("a purge of one URL", 21, func(i int) error { return r.purge(ctx, fmt.Sprintf(`{"url":"/one/%d"}`, i)) })

		var next atomic.Int64
		record("the flood", 1, func(int) error {
			return inParallel(ctx, flood, func(ctx context.Context, _ int) error {
				i := next.Add(1)
				return r.purge(ctx, fmt.Sprintf([]string{`{"url":"/flood/%d"}`, `{"pattern":"^/flood/%d/"}`}[i%2], i))
			})
		})
		record("an object's first hit after the flood", objects/2, page)
		err = errors.Join(err, admin.ReadCounters(ctx, r.Workdir, func(c admin.Counter) {
			figures = append(figures, figure{name: "bans in the list then", ours: float64(c.Value)})
		}, "MAIN.bans"))

		for _, field := range []string{"urls", "tags"} {
			for _, n := range []int{1, 2000} {
				time.Sleep(2 * time.Second) // refills the rate limit
				record(fmt.Sprintf("a purge of %d in %s", n, field), 5, func(round int) error {
					list := make([]string, n)
					for i := range list {
						list[i] = fmt.Sprintf("/products/%d", round*n+i)
					}
					body, err := json.Marshal(map[string][]string{field: list})
					return errors.Join(err, r.purge(ctx, string(body)))
				})
			}
		}
		report(figures...)
		return err
	})
}

// startPurgeRun returns a run to stop, also with an error.
func (s *agentSite) startPurgeRun(ctx context.Context) (r *purgeRun, err error) {
	r = &purgeRun{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}}
	if r.varnishPod, err = s.startVarnishd(ctx, nil, "-f", "", "-t", "3600"); err != nil {
		return r, err
	}
	token := filepath.Join(r.Dir, "token")
	_, err = s.Zonewise.VarnishV1alpha1().VarnishClusters(s.vc.Namespace).Patch(ctx, s.vc.Name, types.MergePatchType, []byte(`{"spec":{"purge":{"enabled":true}}}`), metav1.PatchOptions{})
	if err := errors.Join(err, s.growTo(ctx, 1), os.WriteFile(token, []byte("token"), 0o600), rig.SetStatus(ctx, s.Cluster, s.vc.Namespace, sitePod, r.IP, true)); err != nil {
		return r, err
	}
	if err := s.startSidecar(ctx, r.varnishPod, nil, append([]string{s.bench.agent, "--purge-token-file=" + token}, r.AgentFlags()...)...); err != nil {
		return r, err
	}
	return r, framework.Await(ctx, func() error { return r.purge(ctx, `{"url":"/"}`) })
}

func (r *purgeRun) purge(ctx context.Context, body string) error {
	return r.send(ctx, http.MethodPost, "http://"+r.Address(v1alpha1.PurgePort)+"/purge", body)
}

func (r *purgeRun) send(ctx context.Context, method, url, body string) error {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	if body != "" {
		request.Header.Set("Authorization", "Bearer token")
	}
	response, err := r.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, text)
	}
	return err
}
