package operator

import (
	"context"
	"errors"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// ErrLeaseLost means that another replica may lead now. The process must exit.
var ErrLeaseLost = errors.New("lost the leader lease")

// Election names the Lease that replicas compete for.
type Election struct {
	Namespace, Name string
	// LeaseDuration is how long a standby waits for a silent leader.
	LeaseDuration time.Duration
}

// campaign waits for the lease, leads, and gives the lease back once every loop has stopped.
func (o *Operator) campaign(ctx context.Context, config *rest.Config) error {
	election := o.options.Election
	// The proportions of the controller manager's 15 s, 10 s and 2 s.
	renewDeadline, retryPeriod := election.LeaseDuration*2/3, election.LeaseDuration*2/15
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, election.Namespace, election.Name,
		resourcelock.ResourceLockConfig{Identity: host + "_" + string(uuid.NewUUID())}, config, renewDeadline)
	if err != nil {
		return err
	}

	elected := make(chan context.Context, 1)
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:            election.Name,
		Lock:            &fencedLock{Interface: lock, fence: &o.fence, grant: renewDeadline},
		LeaseDuration:   election.LeaseDuration,
		RenewDeadline:   renewDeadline,
		RetryPeriod:     retryPeriod,
		ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(term context.Context) { elected <- term },
			OnStoppedLeading: func() {},
			OnNewLeader:      func(string) { o.health.standBy() },
		},
	})
	if err != nil {
		return err
	}

	// The election outlives ctx, or the lease would be released while syncs still run.
	electing, release := context.WithCancel(context.WithoutCancel(ctx))
	released := make(chan struct{})
	go func() {
		defer close(released)
		elector.Run(electing)
	}()
	defer func() {
		release()
		<-released
	}()

	select {
	case <-ctx.Done():
		return nil
	case term := <-elected:
		leading, stop := context.WithCancel(ctx)
		defer stop()
		context.AfterFunc(term, stop)
		if err := o.lead(leading, config); err != nil || ctx.Err() != nil {
			return err
		}
		return ErrLeaseLost
	}
}

// fence stops the writes of a leader that was paused past its lease. The elector would
// notice too, but only seconds after the workers had woken.
type fence struct {
	// until is nil when there is no election.
	until atomic.Pointer[time.Time]
}

func (f *fence) passed() bool {
	until := f.until.Load()
	return until != nil && time.Now().After(*until)
}

func (f *fence) wrap(next http.RoundTripper) http.RoundTripper {
	return fencedTransport{fence: f, next: next}
}

type fencedTransport struct {
	fence *fence
	next  http.RoundTripper
}

func (t fencedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet && t.fence.passed() {
		return nil, ErrLeaseLost
	}
	return t.next.RoundTrip(request)
}

// fencedLock moves the fence forward each time that the lease is taken or renewed.
type fencedLock struct {
	resourcelock.Interface
	fence *fence
	grant time.Duration
}

func (l *fencedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.extend(func() error { return l.Interface.Create(ctx, record) }, record)
}

func (l *fencedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	// After an outage the elector gives the lease back without a look at who holds it by now.
	if record.HolderIdentity == "" && l.fence.passed() {
		return ErrLeaseLost
	}
	return l.extend(func() error { return l.Interface.Update(ctx, record) }, record)
}

func (l *fencedLock) extend(write func() error, record resourcelock.LeaderElectionRecord) error {
	until := time.Now().Add(l.grant)
	err := write()
	if err == nil && record.HolderIdentity == l.Identity() {
		l.fence.until.Store(&until)
	}
	return err
}
