// Package purge invalidates cached objects on every Varnish pod of a cluster.
package purge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	// Timeout bounds the wait for one pod, whose management port may be busy with a compile.
	Timeout = 15 * time.Second

	podsAtOnce = 32
)

// Dialer opens a connection to a Varnish pod's management port, v1alpha1.AdminPort.
type Dialer func(ctx context.Context, pod backends.Endpoint) (io.ReadWriteCloser, error)

// Direct is the Dialer for a caller on the pod network.
func Direct(ctx context.Context, pod backends.Endpoint) (io.ReadWriteCloser, error) {
	return (&net.Dialer{}).DialContext(ctx, "tcp", net.JoinHostPort(pod.IP, strconv.Itoa(v1alpha1.AdminPort)))
}

// Result is the outcome on one pod.
type Result struct {
	Pod    string `json:"pod"`
	Purged bool   `json:"purged"`
	Error  string `json:"error,omitempty"`
}

// Purge bans what request names on each of pods, which come from backends.Peers, and returns
// their results sorted by name. The error is nil only if there are pods and none was missed.
func Purge(ctx context.Context, request Request, pods []backends.Backend, secret []byte, dial Dialer) ([]Result, error) {
	ban, err := request.ban()
	if err != nil {
		return nil, err
	}
	if len(pods) == 0 {
		return nil, errors.New("the cluster has no running Varnish pod")
	}
	results := make([]Result, len(pods))
	var group errgroup.Group
	group.SetLimit(podsAtOnce)
	for i, pod := range pods {
		group.Go(func() error {
			err := banOn(ctx, pod.Endpoint, ban, secret, dial)
			results[i] = Result{Pod: pod.Name, Purged: err == nil}
			if err != nil {
				results[i].Error = outcome.Truncate(err.Error())
			}
			return err
		})
	}
	err = group.Wait()
	slices.SortFunc(results, func(a, b Result) int { return cmp.Compare(a.Pod, b.Pod) })
	if err != nil {
		missed := slices.DeleteFunc(slices.Clone(results), func(r Result) bool { return r.Purged })
		err = fmt.Errorf("%d of %d pods were not purged", len(missed), len(results))
	}
	return results, err
}

func banOn(ctx context.Context, pod backends.Endpoint, ban []string, secret []byte, dial Dialer) (err error) {
	defer outcome.Recover(&err)
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	conn, err := dial(ctx, pod)
	if err != nil {
		return err
	}
	client, err := admin.Login(ctx, conn, secret)
	if err != nil {
		return err
	}
	defer client.Close()
	if _, err = client.Do(ctx, "ban", ban...); admin.Refused(err) {
		// A pod that is still starting has cached nothing.
		if running, statusErr := client.Running(ctx); statusErr == nil && !running {
			return nil
		}
	}
	return err
}
