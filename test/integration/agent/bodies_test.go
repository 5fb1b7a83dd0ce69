package agent_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

const (
	mib      = 1 << 20
	pageSize = 30 << 10
)

var (
	smallCache = []string{"-s", "malloc,16M", "-s", "Transient=malloc,16M"}
	filler     = bytes.Repeat([]byte("x"), 64<<10)
)

// file is a URL at which serveFile answers with so many bytes, and says so beforehand if sized.
func file(path string, size int, sized bool, headers ...string) string {
	if sized {
		headers = append(headers, "Content-Length", strconv.Itoa(size))
	}
	return page(path, append(headers, "size", strconv.Itoa(size))...)
}

func serveFile(w http.ResponseWriter, r *http.Request) {
	setHeaders(w, r)
	for left, _ := strconv.Atoi(r.URL.Query().Get("size")); left > 0; left -= len(filler) {
		if _, err := w.Write(filler[:min(left, len(filler))]); err != nil {
			return
		}
	}
}

// startDownload returns after the headers. Its result reads the rest and checks the size.
func (s shop) startDownload(path string, size int, headers ...string) (finish func()) {
	s.Helper()
	request := Must(http.NewRequest(http.MethodGet, s.URL(path), nil))(s.T)
	if len(headers) > 0 {
		request.Header.Set(headers[0], headers[1])
	}
	reply := Must(httpClient.Do(request))(s.T) //nolint:bodyclose // closed by the returned function
	return func() {
		s.Helper()
		defer reply.Body.Close()
		if n, err := io.Copy(io.Discard, reply.Body); err != nil || n != int64(size) || reply.StatusCode != http.StatusOK {
			s.Errorf("%s gives %s with %d bytes: %v", path, reply.Status, n, err)
		}
	}
}

func (s shop) download(path string, size int) { s.Helper(); s.startDownload(path, size)() }

// fill fetches more pages than smallCache holds. Its result counts how many of the newest are gone.
func (s shop) fill() (evicted func() int) {
	fetch := func(from, to int) {
		for i := from; i < to; i++ {
			s.download(file(fmt.Sprint("/page/", i), pageSize, true), pageSize)
		}
	}
	fetch(0, 600)
	return func() int { return s.fetches(func() { fetch(100, 600) }) }
}

func TestFullCacheMakesRoomForALargeFile(t *testing.T) {
	for name, files := range map[string]map[string]string{"library": nil, "released": releasedVCL(t)} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, files, 1, serveFile, smallCache...)
			s.fill()
			for _, sized := range []bool{true, false} {
				path := file("/catalogue", 3*mib, sized)
				if n := s.fetches(func() { s.download(path, 3*mib); s.download(path, 3*mib) }); n != 1 {
					t.Errorf("%s was fetched %d times", path, n)
				}
			}
		})
	}
}

func TestWhatIsTooLargeToCacheIsStreamed(t *testing.T) {
	const size = 40 * mib
	s := newShop(t, nil, 1, serveFile, smallCache...)
	evicted := s.fill()
	for range 2 {
		s.download(file("/video", size, true), size)
		s.download(file("/over-a-quarter", 4*mib+1, true), 4*mib+1)
		s.download(file("/export", size, false, "Content-Type", "application/zip"), size)
	}
	if n := evicted(); n > 0 {
		t.Errorf("%d pages were evicted", n)
	}

	// Nothing tells this one from a page until it has filled the cache, which the next request must not do again.
	feed := file("/feed", size, false, "Content-Type", "application/xml")
	s.download(feed, size)
	evicted = s.fill()
	s.download(feed, size)
	if n := evicted(); n > 0 {
		t.Errorf("the second request for the feed evicted %d pages", n)
	}
}

func TestFilesAreWholeWhileSlowClientsHoldTheCache(t *testing.T) {
	// Each file is larger than the kernel's socket buffers, so it stays in use.
	const size = 15 * mib
	s := newShop(t, nil, 1, serveFile, "-s", "malloc,64M")
	var downloads []func()
	for i := range 6 {
		downloads = append(downloads, s.startDownload(file(fmt.Sprint("/", i), size, true), size))
	}
	for _, finish := range downloads {
		finish()
	}
}

func TestSlowClientsGetTheirPrivateDownloads(t *testing.T) {
	const size = 40 * mib
	s := newShop(t, nil, 1, serveFile, smallCache...)
	evicted := s.fill()
	var downloads []func()
	for range 5 {
		downloads = append(downloads,
			s.startDownload(file("/invoices", size, true), size, "Cookie", "session=1"),
			s.startDownload(file("/backup", size, true, "Cache-Control", "private"), size),
			s.startDownload(file("/export", size, false, "Cache-Control", "no-store", "Content-Disposition", "attachment"), size))
	}
	// While they read nothing, others still find their pages, and memory for what is not cached.
	if n := evicted(); n > 0 {
		t.Errorf("%d pages were evicted", n)
	}
	s.download(file("/cart", pageSize, true, "Cache-Control", "private"), pageSize)
	var clients sync.WaitGroup
	for _, finish := range downloads {
		clients.Go(finish)
	}
	clients.Wait()
}

func TestPageThatBreaksOffIsFetchedAgain(t *testing.T) {
	var broken atomic.Bool
	s := newShop(t, nil, 1, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/flaky" && !broken.Swap(true) {
			_, _ = w.Write(filler)
			panic(http.ErrAbortHandler)
		}
		serveFile(w, r)
	}, smallCache...)
	s.fill()
	path := file("/flaky", mib, false)
	s.download(path, mib)
	if s.get(path); !s.get(path).hit() {
		t.Error("the page is not cached afterwards")
	}
}

func TestEventStreamsAreNotHeldBack(t *testing.T) {
	s := newShop(t, nil, 1, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprintln(w, "data: 1")
		_ = http.NewResponseController(w).Flush() // the client tells
		<-r.Context().Done()
	})
	reply := Must(httpClient.Get(s.URL("/events")))(t) //nolint:bodyclose // closed on the next line
	defer reply.Body.Close()
	Must(io.ReadFull(reply.Body, make([]byte, len("data: 1"))))(t)
}

func TestCacheOnDiskOrWithoutALimit(t *testing.T) {
	for name, storage := range map[string]string{"file": "disk=file," + t.TempDir() + ",32M", "no limit": "main=malloc"} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t, nil, 1, serveFile, "-s", storage)
			path := file("/", 5*mib, true)
			if n := s.fetches(func() { s.download(path, 5*mib); s.download(path, 5*mib) }); n != 1 {
				t.Errorf("the file was fetched %d times", n)
			}
		})
	}
}
