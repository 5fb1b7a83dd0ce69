package vpa

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/sizing"
)

// pools works out viable nodes once for each distinct set of constraints, and knows which
// workloads a change to a node concerns.
type pools struct {
	nodes func() []*corev1.Node

	mu     sync.Mutex
	byHash map[string]*sharedPool
	byUser map[cache.ObjectName]*sharedPool
}

type sharedPool struct {
	hash string
	// pool is nil from a change to its nodes until the next of its users asks for it.
	pool  *sizing.Pool
	users sets.Set[cache.ObjectName]
}

func newPools(nodes func() []*corev1.Node) *pools {
	return &pools{nodes: nodes, byHash: map[string]*sharedPool{}, byUser: map[cache.ObjectName]*sharedPool{}}
}

// get returns the pool for key, and makes user one of its users.
func (p *pools) get(user cache.ObjectName, key sizing.PoolKey) *sizing.Pool {
	hash := controller.Hash(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	shared := p.byHash[hash]
	if shared == nil {
		shared = &sharedPool{hash: hash, users: sets.New[cache.ObjectName]()}
		p.byHash[hash] = shared
	}
	if p.byUser[user] != shared {
		p.leave(user)
		p.byUser[user] = shared
		shared.users.Insert(user)
	}
	if shared.pool == nil {
		// Listing under the lock means that nodeChanged hears of every later change.
		shared.pool = sizing.NewPool(key, p.nodes())
	}
	return shared.pool
}

func (p *pools) release(user cache.ObjectName) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leave(user)
}

func (p *pools) leave(user cache.ObjectName) {
	if shared := p.byUser[user]; shared != nil {
		delete(p.byUser, user)
		if shared.users.Delete(user).Len() == 0 {
			delete(p.byHash, shared.hash)
		}
	}
}

// nodeChanged wakes the users of each pool that the change alters. Node is nil if it is gone.
func (p *pools) nodeChanged(name string, node *corev1.Node, wake func(cache.ObjectName)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, shared := range p.byHash {
		if shared.pool != nil && shared.pool.ChangedBy(name, node) {
			shared.pool = nil
			for user := range shared.users {
				wake(user)
			}
		}
	}
}
