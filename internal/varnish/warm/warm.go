// Package warm lets a pod whose cache is empty take over what its peers have cached.
//
// Each agent keeps a journal of what its varnishd has fetched. A new pod, the borrower, takes a
// lease from a few older ones, the lenders, and reads their journals. It has its own varnishd
// fetch each object from theirs, by the rules of vcl.AddWarmStart, so no object passes through an
// agent. A purge goes to a borrower once more after it has reached a lender.
package warm

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

const (
	maxLenders = 3
	stateFile  = "state"
)

// Config describes the pod.
type Config struct {
	// Dir must outlive the agent, and varnishd must see it under the same path.
	Dir, Pod string
	// VarnishHost is the address of the pod's varnishd, and VarnishWorkdir its -n.
	VarnishHost, VarnishWorkdir string
	// Secret returns the management port's secret, which all pods share.
	Secret func() ([]byte, error)
	// Peers returns the result of backends.Peers.
	Peers func() []backends.Backend
	// Behind returns the pods for which this agent keeps purges.
	Behind func() []string
	// Changed is called when Progress or Rules has.
	Changed func()
}

// limits is spec.warmStart with its defaults.
type limits struct {
	copyFor, askFor time.Duration
	objects         int
}

func limitsOf(spec v1alpha1.WarmStart) limits {
	return limits{
		copyFor: time.Duration(ptr.Deref(spec.TimeoutSeconds, 60)) * time.Second,
		askFor:  time.Duration(ptr.Deref(spec.AskPeerSeconds, 60)) * time.Second,
		objects: max(0, int(ptr.Deref(spec.MaxObjects, 200_000))),
	}
}

// state outlives the agent, as the cache does.
type state struct {
	// Token lets the pod's varnishd into those of its lenders.
	Token string
	// Born is when the cache was last empty. Only an older cache lends, so purges never go in circles.
	Born time.Time
}

// Cache is one pod's part in warm starts, as a borrower and as a lender.
type Cache struct {
	Config
	// ctx and running bound the work that outlasts a call.
	ctx     context.Context
	running *sync.WaitGroup
	journal *journal

	mu    sync.Mutex
	state state
	// start is nil if the cache has had no peer to copy from.
	start *start
	// stopLog is nil unless the VCL can lend.
	stopLog context.CancelFunc
	leases  map[backends.Endpoint]lease
}

// New picks up what an earlier agent left, but not its warm start.
func New(ctx context.Context, running *sync.WaitGroup, config Config) *Cache {
	c := &Cache{
		Config: config, ctx: ctx, running: running, leases: map[backends.Endpoint]lease{},
		journal: &journal{path: filepath.Join(config.Dir, "journal"), workdir: config.VarnishWorkdir},
	}
	if text, err := os.ReadFile(filepath.Join(c.Dir, stateFile)); err != nil || json.Unmarshal(text, &c.state) != nil || !isToken(c.state.Token) {
		c.state = state{Token: rand.Text()[:tokenLength]}
	}
	for _, dir := range []string{vcl.AskedDir, vcl.BorrowersDir} {
		_ = os.RemoveAll(filepath.Join(c.Dir, dir)) // if that fails, so does Emptied
	}
	return c
}

// Known reports whether Emptied has ever been called in this pod.
func (c *Cache) Known() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.state.Born.IsZero()
}

// Emptied picks the lenders for a cache that is new. Copying begins once varnishd is Serving the new Rules.
func (c *Cache) Emptied(view vcl.View, spec v1alpha1.WarmStart) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.halt()
	clear(c.leases)
	err := errors.Join(c.journal.reset(), os.RemoveAll(filepath.Join(c.Dir, vcl.BorrowersDir)))
	c.state.Born, c.start = time.Now(), nil
	if lenders := pickLenders(view); len(lenders) > 0 {
		c.start = newStart(c, lenders, limitsOf(spec))
	}
	text, marshalErr := json.Marshal(c.state)
	return errors.Join(err, marshalErr, os.MkdirAll(c.Dir, 0o755), os.WriteFile(filepath.Join(c.Dir, stateFile), text, 0o600))
}

// pickLenders prefers the pod's own zone. Among equals it draws, so that new pods spread over the old.
func pickLenders(view vcl.View) (lenders []backends.Endpoint) {
	type candidate struct {
		backends.Backend
		lot string
	}
	var candidates []candidate
	for _, peer := range view.Peers {
		if peer.Name != view.Self && (peer.Serving || peer.Terminating) {
			candidates = append(candidates, candidate{peer, sign([]byte(peer.Name), []byte(view.Self))})
		}
	}
	distance := func(c candidate) (d int) {
		if c.Zone != view.Zone {
			d += 2
		}
		if c.Terminating {
			d++
		}
		return d
	}
	slices.SortFunc(candidates, func(a, b candidate) int { return cmp.Or(distance(a)-distance(b), cmp.Compare(a.lot, b.lot)) })
	for _, c := range candidates[:min(len(candidates), maxLenders)] {
		lenders = append(lenders, c.Endpoint)
	}
	return lenders
}

// Rules returns what the VCL needs now.
func (c *Cache) Rules() vcl.WarmStart {
	c.mu.Lock()
	defer c.mu.Unlock()
	rules := vcl.WarmStart{Dir: c.Dir, Token: c.state.Token}
	if c.start != nil && c.start.progress().Phase != v1alpha1.WarmStartDone {
		rules.Lenders = c.start.lenders
	}
	return rules
}

// Pending reports whether copying waits for a VCL with the Rules.
func (c *Cache) Pending() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.start != nil && !c.start.begun
}

// Serving records that varnishd serves a VCL with the Rules.
func (c *Cache) Serving(headers vcl.KeyHeaders, spec v1alpha1.WarmStart) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.journal.configure(headers, limitsOf(spec).objects)
	if c.stopLog == nil {
		ctx, cancel := context.WithCancel(c.ctx)
		c.stopLog = cancel
		c.running.Go(func() { c.journal.follow(ctx) })
	}
	if s := c.start; s != nil && !s.begun {
		s.begun = true
		c.running.Go(s.run)
	}
}

// Off records that varnishd serves a VCL without them.
func (c *Cache) Off() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.start != nil && !c.start.begun {
		c.start.cancel()
		c.start = nil
	}
	if c.stopLog == nil {
		return nil
	}
	c.halt()
	return c.journal.reset()
}

// halt needs the mutex. It leaves the leases, since purges must still follow what was lent.
func (c *Cache) halt() {
	if c.start != nil {
		c.start.cancel()
	}
	if c.stopLog != nil {
		c.stopLog()
		c.stopLog = nil
	}
}

// Progress returns the zero value if there has been no warm start.
func (c *Cache) Progress() v1alpha1.WarmStartStatus {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.start != nil && c.start.begun {
		return c.start.progress()
	}
	return v1alpha1.WarmStartStatus{}
}

// Unready says why the pod should get no traffic yet, or is "". A cold pod is better than none.
func (c *Cache) Unready() string {
	s := c.current()
	if s == nil {
		return ""
	}
	progress := s.progress()
	if progress.Phase != v1alpha1.WarmStartCopying || time.Since(s.state.Born) > s.limits.copyFor ||
		!slices.ContainsFunc(c.Peers(), func(peer backends.Backend) bool { return peer.Serving && peer.Name != c.Pod }) {
		return ""
	}
	return fmt.Sprintf("copying the cache of its peers: %d objects so far", progress.Copied)
}

// Borrowed reports whether the pod has been copying within a time, from a lender or, if that is zero, from any.
func (c *Cache) Borrowed(lender backends.Endpoint, within time.Duration) bool {
	s := c.current()
	return s != nil && (lender == backends.Endpoint{} || slices.Contains(s.lenders, lender)) && s.activeWithin(within)
}

// Keys returns about how many objects the pod could offer.
func (c *Cache) Keys() int { return int(c.journal.lines.Load()) }

func (c *Cache) current() *start {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.start
}
