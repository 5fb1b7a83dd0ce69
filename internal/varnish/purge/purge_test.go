package purge

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

func TestPanicFailsOnlyThatPod(t *testing.T) {
	pods := []backends.Backend{{Endpoint: backends.Endpoint{Name: "a"}}, {Endpoint: backends.Endpoint{Name: "b"}}}
	results, err := Purge(t.Context(), Request{URL: "/"}, pods, nil, func(_ context.Context, pod backends.Endpoint) (io.ReadWriteCloser, error) {
		if pod.Name == "a" {
			panic("a bug")
		}
		return nil, errors.New("refused")
	})
	if err == nil || len(results) != 2 || !strings.HasPrefix(results[0].Error, "panic: a bug") || results[1].Error != "refused" {
		t.Errorf("have %+v and %v", results, err)
	}
}
