package purge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	// Timeout bounds the wait for one pod, whose management port may be busy with a compile.
	Timeout = 15 * time.Second
	// dialTimeout and answerTimeout bound the wait for a pod's first sign of life.
	dialTimeout, answerTimeout = time.Second, 2 * time.Second

	// keepers is how many other agents are asked to keep a purge for a pod that missed it.
	keepers = 2
)

// Dialer opens a connection to a port of a Varnish pod.
type Dialer func(ctx context.Context, pod backends.Endpoint, port int) (io.ReadWriteCloser, error)

// Direct is the Dialer for a caller on the pod network.
func Direct(ctx context.Context, pod backends.Endpoint, port int) (io.ReadWriteCloser, error) {
	return (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", net.JoinHostPort(pod.IP, strconv.Itoa(port)))
}

// Sender reaches a cluster's pods.
type Sender struct {
	Dial Dialer
	// Secret returns the management port's secret.
	Secret func() ([]byte, error)
}

// refusal is a purge that varnishd does not take, however often it is sent.
type refusal struct{ error }

// send purges one pod through its agent, or else through its management port.
func (s Sender) send(ctx context.Context, pod backends.Backend, targets Targets) (_ Receipt, err error) {
	defer outcome.Recover(&err)
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	receipt, agentErr := s.tell(ctx, pod, Message{Targets: targets})
	switch {
	case agentErr == nil && receipt.Error == "":
		return receipt, nil
	case agentErr == nil && receipt.Refused:
		return receipt, refusal{errors.New(receipt.Error)}
	case agentErr == nil:
		agentErr = errors.New(receipt.Error)
	case ctx.Err() != nil, timedOut(agentErr) && !pod.Serving:
		return receipt, agentErr
	}

	// Only an agent that runs can keep varnishd busy with a compile. A NetworkPolicy may hide it.
	if !errors.Is(agentErr, errOldAgent) && !timedOut(agentErr) {
		ctx, cancel = context.WithTimeout(ctx, answerTimeout)
		defer cancel()
	}
	running, err := s.banDirectly(ctx, pod, targets)
	switch {
	case admin.Refused(err):
		err = refusal{err}
	case err != nil && pod.Terminating && strings.Contains(err.Error(), "connection refused"):
		err = nil // varnishd has stopped for good. A port-forward gives that as text only.
	case err == nil && running && !errors.Is(agentErr, errOldAgent):
		return Receipt{Warning: outcome.Truncate("a fetch that was in flight may still be cached, since the pod's agent failed: " + agentErr.Error())}, nil
	}
	return Receipt{}, err
}

func timedOut(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout()
}

func (s Sender) tell(ctx context.Context, pod backends.Backend, message Message) (Receipt, error) {
	secret, err := s.Secret()
	if err != nil {
		return Receipt{}, err
	}
	conn, err := s.Dial(ctx, pod.Endpoint, v1alpha1.AgentHealthPort)
	if err != nil {
		return Receipt{}, err
	}
	return exchange(ctx, conn, message, secret)
}

// banDirectly cannot know the pod's VCL, so its bans test the request.
func (s Sender) banDirectly(ctx context.Context, pod backends.Backend, targets Targets) (running bool, err error) {
	secret, err := s.Secret()
	if err != nil {
		return false, err
	}
	conn, err := s.Dial(ctx, pod.Endpoint, v1alpha1.AdminPort)
	if err != nil {
		return false, err
	}
	client, err := admin.Login(ctx, conn, secret)
	if err != nil {
		return false, err
	}
	defer client.Close()
	if err := issue(ctx, client, layout{}.bans(nil, targets)); err != nil {
		return false, err
	}
	return client.Running(ctx)
}

// handOver asks agents among pods to keep a purge for the pods that missed it, in case the sender
// is gone before they are back.
func (s Sender) handOver(ctx context.Context, targets Targets, missed []string, pods []backends.Backend) (err error) {
	defer outcome.Recover(&err)
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	kept := 0
	for _, pod := range pods {
		if kept == keepers {
			break
		}
		if _, err = s.tell(ctx, pod, Message{Targets: targets, Missed: missed}); err == nil {
			kept++
		}
	}
	if kept == 0 {
		return errors.Join(fmt.Errorf("no agent keeps the purge for %s", strings.Join(missed, ", ")), err)
	}
	return nil
}
