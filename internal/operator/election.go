package operator

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/klog/v2"
)

// ErrLeaseLost means that another replica may lead now. The process must exit.
var ErrLeaseLost = errors.New("lost the leader lease")

// The first release took one Lease for each set of loops. To keep such a process from leading
// beside us during an upgrade or a rollback, we hold those too, all under one identity.
var legacySets = []string{"varnish-servergroups", "varnish-vpa", "servergroups-vpa"}

const legacyIdentity = "see-the-lease-of-each-loop"

// Election says where replicas compete for each loop: on the Lease <Name>-<loop>.
type Election struct {
	Namespace, Name string
	// LeaseDuration is how long a standby waits for a silent leader.
	LeaseDuration time.Duration
}

// leases are all that one process campaigns for.
type leases struct {
	election *Election
	config   *rest.Config
	lost     func(error)

	mu      sync.Mutex
	byName  map[string]*lease
	stops   []context.CancelFunc
	running sync.WaitGroup
}

// acquire waits until this process leads a loop. It calls reached when the API server first answers.
func (l *leases) acquire(ctx context.Context, loop string, reached func()) (held fence, err error) {
	if l.election == nil {
		return nil, nil
	}
	host, err := os.Hostname()
	if err != nil {
		return nil, err
	}
	take := func(name, identity string) error {
		lease, err := l.campaign(ctx, name, identity)
		if err != nil {
			return err
		}
		for _, stage := range []chan struct{}{lease.observed, lease.acquired} {
			select {
			case <-stage:
				reached()
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		held = append(held, lease)
		return nil
	}
	reached = sync.OnceFunc(reached)
	if err := take(l.election.Name+"-"+loop, host+"_"+string(uuid.NewUUID())); err != nil {
		return nil, err
	}
	for _, set := range legacySets {
		if name := l.election.Name + "-" + set; slices.Contains(strings.Split(set, "-"), loop) && l.exists(ctx, name) {
			if err := take(name, legacyIdentity); err != nil {
				return nil, err
			}
		}
	}
	err = take(l.election.Name, legacyIdentity)
	return held, err
}

func (l *leases) newLock(name, identity string) (resourcelock.Interface, error) {
	return resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, l.election.Namespace, name,
		resourcelock.ResourceLockConfig{Identity: identity}, l.config, l.renewDeadline())
}

// renewDeadline and the retry period keep the proportions of the controller manager's 15 s, 10 s and 2 s.
func (l *leases) renewDeadline() time.Duration { return l.election.LeaseDuration * 2 / 3 }

// exists is true in doubt.
func (l *leases) exists(ctx context.Context, name string) bool {
	lock, err := l.newLock(name, legacyIdentity)
	if err == nil {
		_, _, err = lock.Get(ctx)
	}
	return !apierrors.IsNotFound(err)
}

// campaign starts the election for a Lease, unless another loop has.
func (l *leases) campaign(ctx context.Context, name, identity string) (*lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if known := l.byName[name]; known != nil {
		return known, nil
	}
	lock, err := l.newLock(name, identity)
	if err != nil {
		return nil, err
	}
	lease := &lease{Interface: lock, grant: l.renewDeadline(), observed: make(chan struct{}), acquired: make(chan struct{})}
	observed := sync.OnceFunc(func() { close(lease.observed) })
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name:          name,
		Lock:          lease,
		LeaseDuration: l.election.LeaseDuration,
		RenewDeadline: l.renewDeadline(),
		RetryPeriod:   l.renewDeadline() / 5,
		// Other replicas may rely on a legacy Lease.
		ReleaseOnCancel: identity != legacyIdentity,
		Callbacks: leaderelection.LeaderCallbacks{
			OnNewLeader: func(string) { observed() },
			OnStartedLeading: func(term context.Context) {
				close(lease.acquired)
				<-term.Done()
				l.lost(ErrLeaseLost)
			},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return nil, err
	}

	// The election outlives ctx, or the Lease would be released while syncs still run.
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	if identity == legacyIdentity {
		ctx = klog.NewContext(ctx, klog.FromContext(ctx).V(2)) // its renewals collide by design
	}
	l.byName[name], l.stops = lease, append(l.stops, stop)
	l.running.Go(func() { elector.Run(ctx) })
	return lease, nil
}

// release ends every election. All loops must have stopped.
func (l *leases) release() {
	for _, stop := range l.stops {
		stop()
	}
	l.running.Wait()
}
