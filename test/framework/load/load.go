// Package load sends HTTP requests and counts who answered, for the tests and the demo.
package load

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"
)

const clients = 4

// Result sums up a run.
type Result struct {
	// Answers counts the successful responses by their body, which our backends set to their name.
	Answers map[string]int
	// Hits counts the responses that came from the cache.
	Hits int
	// Failures counts the failed requests by what went wrong.
	Failures map[string]int
	// Outage is the time from the first failure's start to the last one's end.
	Outage time.Duration
	// Slow counts the successful requests that took over a second.
	Slow int
	// FirstBad and LastBad are when the first and the last request that failed or was slow were sent.
	FirstBad, LastBad time.Time
}

// Succeeded returns the number of successful requests.
func (r Result) Succeeded() int { return sum(r.Answers) }

// Failed returns the number of failed requests.
func (r Result) Failed() int { return sum(r.Failures) }

func (r *Result) recordBad(sent time.Time) {
	if r.FirstBad.IsZero() || sent.Before(r.FirstBad) {
		r.FirstBad = sent
	}
	if sent.After(r.LastBad) {
		r.LastBad = sent
	}
}

func sum(counts map[string]int) (total int) {
	for _, n := range counts {
		total += n
	}
	return total
}

// Options describes a run.
type Options struct {
	// URL returns the address of the next request.
	URL func() string `json:"-"`
	// Count ends the run after so many requests. With 0 it runs until its context ends.
	Count int
	// Pause is how long each client waits between requests.
	Pause time.Duration
	// Interval, if set, sends a request so often, however many still wait for their answer.
	Interval time.Duration
	// Cacheable sends GETs. Otherwise each request reaches a backend.
	Cacheable bool
	// Reconnect opens a connection for each request instead of keeping them alive.
	Reconnect bool
}

// Run sends requests from a few clients at once. They are POSTs unless cacheable, so that
// neither Go nor Varnish hides a failure by retrying.
func Run(ctx context.Context, options Options) Result {
	transport := &http.Transport{MaxIdleConnsPerHost: clients, DisableKeepAlives: options.Reconnect}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport, Timeout: 5 * time.Second}
	result := Result{Answers: map[string]int{}, Failures: map[string]int{}}

	var (
		mu           sync.Mutex
		sent         int
		firstFailure time.Time
		running      sync.WaitGroup
	)
	next := func() bool {
		mu.Lock()
		defer mu.Unlock()
		sent++
		return ctx.Err() == nil && (options.Count == 0 || sent <= options.Count)
	}
	request := func() {
		start := time.Now()
		body, hit, err := send(client, options)
		slow := time.Since(start) > time.Second
		mu.Lock()
		defer mu.Unlock()
		if err != nil {
			result.Failures[err.Error()]++
			if firstFailure.IsZero() {
				firstFailure = start
			}
			result.Outage = time.Since(firstFailure)
		} else {
			result.Answers[body]++
		}
		if hit {
			result.Hits++
		}
		if slow && err == nil {
			result.Slow++
		}
		if slow || err != nil {
			result.recordBad(start)
		}
	}
	if options.Interval > 0 {
		for ticks := time.Tick(options.Interval); next(); <-ticks {
			running.Go(request)
		}
	} else {
		for range clients {
			running.Go(func() {
				for ; next(); time.Sleep(options.Pause) {
					request()
				}
			})
		}
	}
	running.Wait()
	return result
}

func send(client *http.Client, options Options) (body string, hit bool, err error) {
	// Without a body, some releases of Varnish would close the connection after each POST.
	method, content := http.MethodPost, "\n"
	if options.Cacheable {
		method, content = http.MethodGet, ""
	}
	request, err := http.NewRequest(method, options.URL(), strings.NewReader(content))
	if err != nil {
		return "", false, err
	}
	response, err := client.Do(request)
	if err != nil {
		// The start of the message holds port numbers, which would make each failure unique.
		return "", false, fmt.Errorf("%s", err.Error()[strings.LastIndex(err.Error(), ": ")+2:])
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("status %s", response.Status)
	}
	return strings.TrimSpace(string(text)), response.Header.Get("X-Varnish-Cache") == "HIT", err
}
