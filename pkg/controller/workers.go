package controller

import (
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zonewise/zonewise/internal/outcome"
)

// slowSyncThreshold is how long a sync may keep a worker from other namespaces.
const slowSyncThreshold = 200 * time.Millisecond

// workerPool bounds concurrent syncs, without letting one namespace hold up the others.
type workerPool struct {
	// busy has an entry for each sync that has not become slow.
	busy    chan struct{}
	reserve int
	started sync.WaitGroup

	mu          sync.Mutex
	running     int
	byNamespace map[string]int
	// postponed holds the syncs that wait for another of their namespace to end.
	postponed map[string][]func()
}

func newWorkerPool(size, reserve int) *workerPool {
	return &workerPool{busy: make(chan struct{}, size), reserve: reserve, byNamespace: map[string]int{}, postponed: map[string][]func(){}}
}

// submit blocks until a worker is free or slow, and then starts or postpones the task.
func (p *workerPool) submit(namespace string, task func()) {
	p.busy <- struct{}{}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running >= cap(p.busy) && p.byNamespace[namespace] >= p.reserve {
		p.postponed[namespace] = append(p.postponed[namespace], task)
		<-p.busy
		return
	}
	p.running++
	p.byNamespace[namespace]++
	p.started.Go(func() {
		for task = p.run(namespace, task); task != nil; task = p.run(namespace, task) {
			p.busy <- struct{}{}
		}
	})
}

// run runs a task that has an entry in busy, and returns the next of its namespace, if any waits.
func (p *workerPool) run(namespace string, task func()) (next func()) {
	release := sync.OnceFunc(func() { <-p.busy })
	defer release()
	if p.reserve > 0 {
		defer time.AfterFunc(slowSyncThreshold, release).Stop()
	}
	task()

	p.mu.Lock()
	defer p.mu.Unlock()
	if waiting := p.postponed[namespace]; len(waiting) > 0 {
		p.postponed[namespace] = waiting[1:]
		return waiting[0]
	}
	p.running--
	if p.byNamespace[namespace]--; p.byNamespace[namespace] == 0 {
		delete(p.byNamespace, namespace)
		delete(p.postponed, namespace)
	}
	return nil
}

func (p *workerPool) wait() { p.started.Wait() }

// Parallelize calls do for each index below count, at most limit at once, and waits for all.
// A panic in one is raised again in the caller, where the runner recovers it.
func Parallelize(limit, count int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range count {
		group.Go(func() (err error) {
			defer outcome.Recover(&err)
			do(i)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		panic(err)
	}
}
