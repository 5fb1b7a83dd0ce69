// Command toolbox is the backend and the client of the end-to-end tests, inside the cluster.
//
//	toolbox serve     answer on port 8080 with the pod's name, or at /bytes with a body of any size
//	toolbox download  fetch such bodies, as slow clients if asked, and count what arrived
//	toolbox client    send load on request: POST /NAME?url=URL starts a run with the load.Options
//	                  in the body, and GET /NAME ends it and returns its load.Result
//
// A run needs no connection to whoever started it, so it lasts through an outage of the API server.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/zonewise/zonewise/test/framework/load"
)

func main() {
	mux := http.NewServeMux()
	switch {
	case len(os.Args) == 2 && os.Args[1] == "serve":
		mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, os.Getenv("HOSTNAME")) })
		mux.HandleFunc("/bytes", serveBytes)
	case len(os.Args) > 2 && os.Args[1] == "download":
		download(os.Args[2:])
		return
	case len(os.Args) == 2 && os.Args[1] == "client":
		c := &client{runs: map[string]func() load.Result{}}
		mux.HandleFunc("POST /{name}", c.start)
		mux.HandleFunc("GET /{name}", c.finish)
	default:
		log.Fatal("usage: toolbox serve | toolbox client | toolbox download [flags] URL")
	}
	server := &http.Server{Addr: ":8080", ReadHeaderTimeout: time.Minute, Handler: mux}
	log.Fatal(server.ListenAndServe())
}

type client struct {
	mu sync.Mutex
	// runs holds, by name, the function that ends each run.
	runs map[string]func() load.Result
}

func (c *client) start(w http.ResponseWriter, r *http.Request) {
	url := r.URL.Query().Get("url")
	options := load.Options{URL: eachPage(url)}
	if err := json.NewDecoder(r.Body).Decode(&options); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan load.Result, 1)
	go func() { done <- load.Run(ctx, options) }()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs[r.PathValue("name")] = sync.OnceValue(func() load.Result {
		defer stop()
		if options.Count == 0 {
			stop()
		}
		return <-done
	})
}

func (c *client) finish(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	finish := c.runs[r.PathValue("name")]
	c.mu.Unlock()
	if finish == nil {
		http.NotFound(w, r)
		return
	}
	_ = json.NewEncoder(w).Encode(finish()) // the test sees a broken reply
}
