package plugin

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/cli-runtime/pkg/printers"
)

// progressDelay is how long a command may be silent.
const progressDelay = time.Second

// progress shows that a slow command is alive, by the bytes that it has read.
type progress struct {
	read atomic.Int64
}

// show reports until stop is called: on a terminal in one line that it wipes, elsewhere once.
func (p *progress) show(out io.Writer) (stop func()) {
	done, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		const wipe = "\r\033[K"
		terminal := printers.IsTerminal(out)
		for next, shown := time.After(progressDelay), false; ; shown = true {
			select {
			case <-done:
				if shown && terminal {
					fmt.Fprint(out, wipe)
				}
				return
			case <-next:
			}
			line := fmt.Sprintf("Working: %.1f MB read from the cluster so far", float64(p.read.Load())/1e6)
			if terminal {
				fmt.Fprint(out, wipe, line)
				next = time.After(progressDelay / 5)
			} else {
				fmt.Fprintln(out, line)
			}
		}
	}()
	return func() {
		close(done)
		<-stopped
	}
}

func (p *progress) count(next http.RoundTripper) http.RoundTripper {
	return countingTransport{next, &p.read}
}

type countingTransport struct {
	next http.RoundTripper
	read *atomic.Int64
}

func (t countingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if err == nil && response.StatusCode == http.StatusOK {
		response.Body = countingBody{response.Body, t.read}
	}
	return response, err
}

type countingBody struct {
	io.ReadCloser
	read *atomic.Int64
}

func (b countingBody) Read(buffer []byte) (int, error) {
	n, err := b.ReadCloser.Read(buffer)
	b.read.Add(int64(n))
	return n, err
}
