package snapshot

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/zonewise/zonewise/internal/digest"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
)

// Pools works out viable nodes once for each distinct set of constraints, and knows which
// workloads a change to a node concerns.
type Pools struct {
	nodes func() []*corev1.Node

	mu sync.Mutex
	// ranking is nil from a change to a node until a pool needs it.
	ranking sizing.Ranking
	byHash  map[string]*sharedPool
	byUser  map[Key]*sharedPool
}

type sharedPool struct {
	hash  string
	key   sizing.PoolKey
	pool  *sizing.Pool
	users sets.Set[Key]
}

// NewPools returns pools of the nodes that the function lists.
func NewPools(nodes func() []*corev1.Node) *Pools {
	return &Pools{nodes: nodes, byHash: map[string]*sharedPool{}, byUser: map[Key]*sharedPool{}}
}

// get returns the pool for key, and makes user one of its users.
func (p *Pools) get(user Key, key sizing.PoolKey) *sizing.Pool {
	hash := digest.Of(key)
	p.mu.Lock()
	defer p.mu.Unlock()
	shared := p.byHash[hash]
	if shared == nil {
		shared = &sharedPool{hash: hash, key: key, pool: p.newPool(key), users: sets.New[Key]()}
		p.byHash[hash] = shared
	}
	if p.byUser[user] != shared {
		p.leave(user)
		p.byUser[user] = shared
		shared.users.Insert(user)
	}
	return shared.pool
}

// newPool runs under the lock, so NodeChanged hears of every change that the pool lacks.
func (p *Pools) newPool(key sizing.PoolKey) *sizing.Pool {
	if p.ranking == nil {
		p.ranking = sizing.Rank(p.nodes())
	}
	return sizing.NewPool(key, p.ranking)
}

func (p *Pools) release(user Key) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leave(user)
}

func (p *Pools) leave(user Key) {
	if shared := p.byUser[user]; shared != nil {
		delete(p.byUser, user)
		if shared.users.Delete(user).Len() == 0 {
			delete(p.byHash, shared.hash)
		}
	}
}

// NodeChanged wakes the workloads whose caps the change may move. Node is nil if it is gone.
func (p *Pools) NodeChanged(name string, node *corev1.Node, wake func(Key)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ranking = nil
	for _, shared := range p.byHash {
		before := shared.pool
		if !before.ChangedBy(name, node) {
			continue
		}
		if shared.pool = p.newPool(shared.key); !shared.pool.SameCaps(before) {
			for user := range shared.users {
				wake(user)
			}
		}
	}
}
