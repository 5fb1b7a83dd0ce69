package warm

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// parallelCopies is how many objects are on their way at a time.
const parallelCopies = 8

// copier has the pod's varnishd fetch objects from lenders.
type copier struct {
	start *start
	stop  context.CancelCauseFunc
	// taken counts the copies, with those under way.
	taken atomic.Int32

	mu sync.Mutex
	// have holds the fingerprints of the keys that were copied.
	have map[uint64]struct{}
}

// copyAll goes through one lender's journal.
func (c *copier) copyAll(ctx context.Context, l *loan) error {
	if c.start.suspect(nil, l.Name) {
		l.end(errBehind)
	}
	if l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(l.ctx, cancel)()
	response, err := l.call(ctx, http.MethodGet, keysPath, nil, "")
	if err != nil {
		return cmp.Or(context.Cause(l.ctx), err)
	}
	defer response.Body.Close()
	count, _ := strconv.ParseInt(response.Header.Get(countHeader), 10, 32) // it is only for show
	c.start.offered.Store(max(c.start.offered.Load(), int32(count)))

	var copying sync.WaitGroup
	keys := make(chan key, parallelCopies)
	for range parallelCopies {
		copying.Go(func() {
			varnishd := &session{address: net.JoinHostPort(c.start.cache.VarnishHost, strconv.Itoa(v1alpha1.VarnishPort))}
			defer varnishd.close()
			for k := range keys {
				c.copy(ctx, varnishd, l, k)
			}
		})
	}
	enough := false
	err = readKeys(response.Body, func(k key, _ int) bool {
		c.mu.Lock()
		_, have := c.have[k.fingerprint()]
		c.mu.Unlock()
		if have {
			return true
		}
		if enough = int(c.taken.Load()) >= c.start.limits.objects; enough || l.limiter.Wait(ctx) != nil {
			return false
		}
		c.taken.Add(1)
		keys <- k
		return true
	})
	close(keys)
	if copying.Wait(); enough {
		c.stop(errEnough)
	}
	return cmp.Or(context.Cause(l.ctx), err)
}

func (c *copier) copy(ctx context.Context, varnishd *session, l *loan, k key) {
	// A failure only leaves this object to another lender.
	status, _ := varnishd.get(ctx, k.request, fmt.Sprintf("%s: copy %d %s\r\n%s: %d", vcl.WarmHeader, l.index, c.start.state.Token, usedHeader, k.used))
	if status == vcl.StatusFull {
		c.stop(errFull)
	}
	if status != vcl.StatusCopied {
		c.taken.Add(-1)
		return
	}
	c.start.copied.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.have[k.fingerprint()] = struct{}{}
}

// session sends requests to a varnishd over one connection. It writes them itself, since net/http
// would tidy the URL and add headers, and so name another object.
type session struct {
	address string
	conn    net.Conn
	reader  *bufio.Reader
}

// get sends a key's request with more header lines, and returns the status.
func (s *session) get(ctx context.Context, request, more string) (status int, err error) {
	// varnishd may have closed a connection that was idle.
	for fresh := false; !fresh && ctx.Err() == nil; s.close() {
		if fresh = s.conn == nil; fresh {
			if s.conn, err = (&net.Dialer{}).DialContext(ctx, "tcp", s.address); err != nil {
				return 0, err
			}
			s.reader = bufio.NewReader(s.conn)
		}
		if status, err = s.exchange(ctx, request, more); err == nil {
			return status, nil
		}
	}
	return 0, cmp.Or(ctx.Err(), err)
}

func (s *session) exchange(ctx context.Context, request, more string) (int, error) {
	conn := s.conn
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	url, headers, _ := strings.Cut(request+"\r", "\r")
	if _, err := fmt.Fprintf(conn, "GET %s HTTP/1.1\r\n%s%s\r\n\r\n", url, strings.ReplaceAll(headers, "\r", "\r\n"), more); err != nil {
		return 0, err
	}
	response, err := http.ReadResponse(s.reader, nil)
	if err != nil {
		return 0, err
	}
	if response.ContentLength != 0 {
		s.close()
		return 0, errors.Join(fmt.Errorf("it answers %s", response.Status), response.Body.Close())
	}
	return response.StatusCode, response.Body.Close()
}

func (s *session) close() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}
