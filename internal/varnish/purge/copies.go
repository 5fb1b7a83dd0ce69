package purge

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

// lostLenderHorizon is how long after a warm start a pod still takes the purges that a lender never did.
const lostLenderHorizon = 15 * time.Minute

// Copies is what purges have to know of warm starts, in which a borrower copies a lender's objects.
type Copies interface {
	// Borrowers returns the pods that may have copied from this one lately.
	Borrowers() []backends.Endpoint
	// Borrowed reports whether this pod has been copying within a time, from a lender or, if that is zero, from any.
	Borrowed(lender backends.Endpoint, within time.Duration) bool
}

// take applies a message to the own pod.
func take(ctx context.Context, message Message, local *Local, copies Copies) (Receipt, error) {
	if (message.Lender != backends.Endpoint{}) && !copies.Borrowed(message.Lender, lostLenderHorizon) {
		return Receipt{}, nil
	}
	receipt, err := local.Purge(ctx, message.Targets)
	// Whoever borrows from now on gets nothing that was purged. A lender that ends before its purge
	// cannot name its borrowers, so those speak for themselves.
	receipt.Borrowers = copies.Borrowers()
	receipt.Tiered = receipt.Tiered || copies.Borrowed(backends.Endpoint{}, Timeout)
	return receipt, err
}

// passOn sends purges that a pod took late to its borrowers.
func (b *Broadcaster) passOn(targets Targets, receipt Receipt) {
	if len(targets) == 0 {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, borrower := range receipt.Borrowers {
		b.outbox(borrower).owe(targets)
	}
}

// bequeath offers the purges that a pod never took to all others, since some may have copied from it.
func (b *Broadcaster) bequeath(targets Targets, gone backends.Endpoint) {
	for _, pod := range b.pods() {
		go func() {
			ctx, cancel := context.WithTimeout(b.ctx, Timeout)
			defer cancel()
			receipt, err := b.sender.tell(ctx, pod, Message{Targets: targets, Lender: gone})
			if err != nil {
				klog.FromContext(ctx).V(2).Info("Cannot pass on the purges of a pod that is gone", "pod", pod.Name, "reason", err.Error())
			}
			b.passOn(targets, receipt)
		}()
	}
}
