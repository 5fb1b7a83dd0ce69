// Command toolbox is the backend and the client of the end-to-end tests, inside the cluster.
//
//	toolbox serve                answer on port 8080 with the pod's name
//	toolbox load [flags] URL     send requests until -count or the end of stdin, and print JSON
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	"github.com/zonewise/zonewise/test/load"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == "serve" {
		server := &http.Server{Addr: ":8080", ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintln(w, os.Getenv("HOSTNAME"))
		})}
		log.Fatal(server.ListenAndServe())
	}
	if len(os.Args) < 3 || os.Args[1] != "load" {
		log.Fatal("usage: toolbox serve | toolbox load [flags] URL")
	}

	flags := flag.NewFlagSet("load", flag.ExitOnError)
	options := load.Options{URL: func() string { return flags.Arg(0) }}
	flags.IntVar(&options.Count, "count", 0, "number of requests")
	flags.DurationVar(&options.Pause, "pause", 0, "wait between one client's requests")
	flags.BoolVar(&options.Cacheable, "cacheable", false, "send GETs")
	flags.BoolVar(&options.Reconnect, "reconnect", false, "open a connection for each request")
	_ = flags.Parse(os.Args[2:]) // exits on an error

	ctx, stop := context.WithCancel(context.Background())
	if options.Count == 0 {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop()
		}()
	}
	result := load.Run(ctx, options)
	stop()
	if err := json.NewEncoder(os.Stdout).Encode(result); err != nil {
		log.Fatal(err)
	}
}
