package framework

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/zonewise/zonewise/pkg/controller"
)

// Series holds the value of each series under its name and labels, as in `up{job="web"}`.
type Series map[string]float64

// Containing returns the series whose name or labels hold the text.
func (s Series) Containing(text string) Series {
	kept := maps.Clone(s)
	maps.DeleteFunc(kept, func(name string, _ float64) bool { return !strings.Contains(name, text) })
	return kept
}

var scraper = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Patience}

// Get returns a page, and an error unless it came with that status.
func Get(url string, status int) (string, error) {
	response, err := scraper.Get(url)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != status {
		err = fmt.Errorf("%s answers %s, want %d: %s", url, response.Status, status, body)
	}
	return string(body), err
}

// Scrape reads a metrics endpoint.
func Scrape(url string) (Series, error) {
	text, err := Get(url, http.StatusOK)
	if err != nil {
		return nil, err
	}
	return parseSeries(text)
}

// Gather is Scrape for a registry in this process.
func Gather(registry prometheus.Gatherer) (Series, error) {
	page := httptest.NewRecorder()
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	if page.Code != http.StatusOK {
		return nil, errors.New(page.Body.String())
	}
	return parseSeries(page.Body.String())
}

func parseSeries(text string) (_ Series, err error) {
	series := Series{}
	for line := range strings.Lines(text) {
		if line[0] == '#' {
			continue
		}
		space := max(0, strings.LastIndex(line, " "))
		name := line[:space]
		if _, twice := series[name]; twice {
			return nil, fmt.Errorf("a series appears twice: %s", line)
		}
		if series[name], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64); err != nil {
			return nil, err
		}
	}
	return series, nil
}

// Syncs counts the syncs that have ended in this process, whatever their result. It tells of
// one operator only in a test that does not run in parallel.
func (f *Fixture) Syncs() (total int) {
	f.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(controller.Syncs)
	for _, count := range Must(Gather(registry))(f) {
		total += int(count)
	}
	return total
}

// SyncThrough wakes the operator with an annotation on an object, and waits for Syncs to grow.
// It does so twice, since the first sync to end may have begun earlier.
func (f *Fixture) SyncThrough(object string) {
	f.Helper()
	for range 2 {
		before := f.Syncs()
		f.Annotate(object, "wake", rand.Text())
		f.AwaitCount("syncs", f.Syncs, before+1)
	}
}

// AwaitSeries waits until the operator has so many series whose name or labels hold the text.
func (f *Fixture) AwaitSeries(text string, want int) {
	f.Helper()
	Eventually(f, func() error {
		if got := Must(Gather(f.Operator.Metrics))(f).Containing(text); len(got) != want {
			return fmt.Errorf("want %d series with %s, have %v", want, text, got)
		}
		return nil
	})
}
