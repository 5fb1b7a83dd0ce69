package operator

import (
	"context"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// fence stops the writes of a leader that was paused past one of its Leases. The elector would
// notice too, but only seconds after the workers had woken.
type fence []*lease

func (f fence) wrap(next http.RoundTripper) http.RoundTripper { return fencedTransport{f, next} }

type fencedTransport struct {
	fence fence
	next  http.RoundTripper
}

func (t fencedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet && slices.ContainsFunc(t.fence, (*lease).expired) {
		return nil, ErrLeaseLost
	}
	return t.next.RoundTrip(request)
}

// lease is a lock that knows until when it is surely ours.
type lease struct {
	resourcelock.Interface
	grant time.Duration
	until atomic.Pointer[time.Time]
	// observed is closed when any holder has been seen, and acquired when that is us.
	observed, acquired chan struct{}
}

func (l *lease) expired() bool {
	until := l.until.Load()
	return until != nil && time.Now().After(*until)
}

func (l *lease) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.extend(func() error { return l.Interface.Create(ctx, record) }, record)
}

func (l *lease) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	// After an outage the elector gives the Lease back without a look at who holds it by now.
	if record.HolderIdentity == "" && l.expired() {
		return ErrLeaseLost
	}
	return l.extend(func() error { return l.Interface.Update(ctx, record) }, record)
}

func (l *lease) extend(write func() error, record resourcelock.LeaderElectionRecord) error {
	until := time.Now().Add(l.grant)
	err := write()
	if err == nil && record.HolderIdentity == l.Identity() {
		l.until.Store(&until)
	}
	return err
}
