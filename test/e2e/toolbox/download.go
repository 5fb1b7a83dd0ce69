package main

import (
	"flag"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"
)

// serveBytes answers with the size and the Cache-Control that the query names.
func serveBytes(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", r.FormValue("cache"))
	w.Header().Set("Content-Length", r.FormValue("size"))
	left, _ := strconv.Atoi(r.FormValue("size")) // the caller sees an empty body
	for chunk := make([]byte, 64<<10); left > 0; left -= len(chunk) {
		if _, err := w.Write(chunk[:min(left, len(chunk))]); err != nil {
			return
		}
	}
}

// download prints a line such as "20 x 200 HIT 1024" for each kind of result.
func download(args []string) {
	flags := flag.NewFlagSet("download", flag.ExitOnError)
	clients := flags.Int("clients", 1, "how many download at once")
	each := flags.Int("each", 1, "how many URLs each of them fetches")
	rounds := flags.Int("rounds", 1, "how often each fetches its URLs")
	stall := flags.Duration("stall", 0, "how long each waits before it reads a body")
	_ = flags.Parse(args) // it exits on an error

	// A Service picks a pod for each connection.
	browser := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	get := func(url string) string {
		response, err := browser.Get(url)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		time.Sleep(*stall)
		size, _ := io.Copy(io.Discard, response.Body) // the size tells of a cut
		return fmt.Sprint(response.StatusCode, " ", response.Header.Get("X-Varnish-Cache"), " ", size)
	}
	var (
		mu      sync.Mutex
		results = map[string]int{}
		running sync.WaitGroup
	)
	for client := range *clients {
		running.Go(func() {
			for i := range *each * *rounds {
				result := get(fmt.Sprintf("%s&n=%d-%d", flags.Arg(0), client, i%*each))
				mu.Lock()
				results[result]++
				mu.Unlock()
			}
		})
	}
	running.Wait()
	for result, count := range results {
		fmt.Println(count, "x", result)
	}
}
