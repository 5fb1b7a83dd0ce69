package purge

import "context"

// batch is purges that are applied together, because they came while earlier ones were.
type batch struct {
	targets Targets
	// receipt and err are set when done is closed.
	done    chan struct{}
	receipt Receipt
	err     error
}

// add returns the batch that holds targets too, which is a new one if b is nil.
func (b *batch) add(targets Targets) *batch {
	if b == nil {
		b = &batch{done: make(chan struct{})}
	}
	b.targets = append(b.targets, targets...)
	return b
}

func (b *batch) finish(receipt Receipt, err error) {
	if b != nil {
		b.receipt, b.err = receipt, err
		close(b.done)
	}
}

// wait leaves the batch going if ctx ends first.
func (b *batch) wait(ctx context.Context) (Receipt, error) {
	select {
	case <-b.done:
		return b.receipt, b.err
	case <-ctx.Done():
		return Receipt{}, context.Cause(ctx)
	}
}

// signal wakes the goroutine that receives from wake, which has a buffer of one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
