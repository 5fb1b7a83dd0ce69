package warm

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

const (
	// maxJournal is the size of a journal after compacting, at most. It may grow by half before the next time.
	maxJournal = 64 << 20
	// minGrowth keeps a short journal from being compacted all the time.
	minGrowth = 10_000
	// rankInterval lets pods that start together share one ranking.
	rankInterval = 10 * time.Second
	logRetry     = 5 * time.Second
)

// journal lists the objects that varnishd has fetched. It is a file, so that it costs no memory
// and outlives the agent. It may name objects that are gone, which costs a borrower one request each.
type journal struct {
	path, workdir string
	settings      atomic.Pointer[settings]
	lines         atomic.Int64

	mu sync.Mutex
	// file is nil until something is added.
	file   *os.File
	size   int
	ranked time.Time
}

type settings struct {
	headers vcl.KeyHeaders
	limit   int
}

func (j *journal) configure(headers vcl.KeyHeaders, limit int) {
	j.settings.Store(&settings{headers, limit})
}

// follow adds what varnishd fetches, until ctx ends.
func (j *journal) follow(ctx context.Context) {
	logger, complained := klog.FromContext(ctx), false
	for ctx.Err() == nil {
		// Once varnishlog prints, it misses nothing more.
		catchUp := sync.OnceValue(func() error { return j.read(ctx, pastLog) })
		err := readFetches(ctx, j.workdir, liveLog, func(f *fetch) error { return errors.Join(j.add(ctx, f), catchUp()) })
		if ctx.Err() == nil && !complained {
			logger.Error(err, "Cannot follow varnishd's log, so new pods may start colder")
			complained = true
		}
		select {
		case <-ctx.Done():
		case <-time.After(logRetry):
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.close()
}

func (j *journal) read(ctx context.Context, part logPart) error {
	return readFetches(ctx, j.workdir, part, func(f *fetch) error { return j.add(ctx, f) })
}

func (j *journal) add(ctx context.Context, f *fetch) error {
	s := j.settings.Load()
	k, ok := f.key(s.headers)
	if !ok || s.limit == 0 {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if err := j.prepare(); err != nil {
		return err
	}
	written, err := j.file.WriteString(k.line())
	j.size += written
	if lines := int(j.lines.Add(1)); err != nil || lines < s.limit+max(s.limit/2, minGrowth) && j.size < maxJournal*3/2 {
		return err
	}
	return j.rank(ctx)
}

// prepare opens the file. It needs the mutex, as do close, rank and compact.
func (j *journal) prepare() (err error) {
	if j.file != nil {
		return nil
	}
	if j.file, err = os.OpenFile(j.path, os.O_RDWR|os.O_CREATE|os.O_APPEND, 0o600); err != nil {
		return err
	}
	j.lines.Store(0)
	j.size = 0
	return readKeys(j.file, func(k key, offset int) bool {
		j.lines.Add(1)
		j.size = offset + len(k.request) + 1
		return true
	})
}

func (j *journal) close() {
	if j.file != nil {
		_ = j.file.Close() // each write has reported its own error
		j.file = nil
	}
}

func (j *journal) reset() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.close()
	j.lines.Store(0)
	j.ranked = time.Time{}
	return os.RemoveAll(j.path)
}

// open returns the journal with the most used objects first, and their number.
func (j *journal) open(ctx context.Context) (*os.File, int, error) {
	j.mu.Lock()
	due := time.Since(j.ranked) > rankInterval
	j.mu.Unlock()
	// Under load, follow may be behind.
	if due {
		if err := j.read(ctx, pastLog); err != nil {
			return nil, 0, err
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	err := j.prepare()
	if err == nil && time.Since(j.ranked) > rankInterval {
		err = j.rank(ctx)
	}
	if err != nil {
		return nil, 0, err
	}
	file, err := os.Open(j.path)
	return file, int(j.lines.Load()), err
}

// rank samples the hits that varnishd's log still has, since following them all would cost every hit.
func (j *journal) rank(ctx context.Context) error {
	hits, err := countHits(ctx, j.workdir)
	return errors.Join(err, j.compact(hits, time.Now()))
}

// entry stands for a key while the journal is compacted.
type entry struct {
	fingerprint                   uint64
	used, expires, object, offset uint32
	length, hits                  uint16
}

// compact keeps each key once, by hits and then by its last use, and drops what has expired or is past the limits.
func (j *journal) compact(hits map[uint32]uint16, now time.Time) error {
	entries := make([]entry, 0, j.lines.Load())
	if err := readKeys(io.NewSectionReader(j.file, 0, math.MaxUint32), func(k key, offset int) bool {
		if int64(k.expires) > now.Unix() && len(k.request) < maxKey {
			entries = append(entries, entry{k.fingerprint(), k.used, k.expires, k.object, uint32(offset), uint16(len(k.request)), hits[k.object]})
		}
		return true
	}); err != nil {
		return err
	}
	// Of two fetches, the one that expires later is in the cache.
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(a.fingerprint, b.fingerprint), cmp.Compare(b.expires, a.expires), cmp.Compare(b.offset, a.offset))
	})
	distinct := entries[:0]
	for _, e := range entries {
		if e.hits > 0 {
			e.used = uint32(now.Unix())
		}
		if last := len(distinct) - 1; last < 0 || distinct[last].fingerprint != e.fingerprint {
			distinct = append(distinct, e)
		} else {
			distinct[last].used, distinct[last].hits = max(distinct[last].used, e.used), max(distinct[last].hits, e.hits)
		}
	}
	slices.SortFunc(distinct, func(a, b entry) int {
		return cmp.Or(cmp.Compare(b.hits, a.hits), cmp.Compare(b.used, a.used), cmp.Compare(a.offset, b.offset))
	})

	next, err := os.OpenFile(j.path+".new", os.O_RDWR|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	out, request, size, lines := bufio.NewWriter(next), make([]byte, maxKey), 0, 0
	for _, e := range distinct[:min(len(distinct), j.settings.Load().limit)] {
		if _, err = j.file.ReadAt(request[:e.length], int64(e.offset)); err != nil || size+maxKey > maxJournal {
			break
		}
		written, _ := out.WriteString(key{e.used, e.expires, e.object, string(request[:e.length])}.line()) // Flush reports it
		size, lines = size+written, lines+1
	}
	if err = errors.Join(err, out.Flush()); err == nil {
		err = os.Rename(next.Name(), j.path)
	}
	if err != nil {
		return errors.Join(err, next.Close())
	}
	j.close()
	j.file, j.size, j.ranked = next, size, now
	j.lines.Store(int64(lines))
	return nil
}
