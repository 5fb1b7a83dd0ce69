// Command couchbasesim runs the Couchbase simulator in real pods.
//
// With the argument "hub" it holds the simulation. With none it stands in for one server: it
// tells the hub at SIM_HUB that it is up, and passes its REST calls on. SIM_DOMAIN follows the
// pod's name in its host name, and SIM_ZONE is its zone. SIM_EMPTYDIR says that its disk goes with its pod.
package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/zonewise/zonewise/test/framework/couchbasesim"
)

const (
	heartbeat = 500 * time.Millisecond
	// silence is how long the hub waits for a heartbeat before it takes a server for down.
	silence  = 6 * time.Second
	diskFile = "/opt/couchbase/var/lib/couchbase/disk"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	run := runServer
	if len(os.Args) > 1 && os.Args[1] == "hub" {
		run = runHub
	}
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func runHub(ctx context.Context) error {
	world := couchbasesim.New(couchbasesim.Options{Second: time.Second, Rebalance: 2 * time.Second, WarmUp: time.Second})
	type running struct {
		api      http.Handler
		watchdog *time.Timer
	}
	var mu sync.Mutex
	servers := map[couchbasesim.Machine]running{}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /violations/{domain}", func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(world.Site(r.PathValue("domain")).Violations()) // fails only if the caller has gone
	})
	mux.HandleFunc("POST /destroy/{domain}/{pod}", func(_ http.ResponseWriter, r *http.Request) {
		world.Site(r.PathValue("domain")).Destroy(r.PathValue("pod"))
	})
	// Every call on behalf of a server counts as its heartbeat.
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		machine := couchbasesim.Machine{Host: r.Header.Get("Sim-Host"), Zone: r.Header.Get("Sim-Zone"), Disk: r.Header.Get("Sim-Disk")}
		mu.Lock()
		if current, known := servers[machine]; known && current.watchdog.Stop() {
			current.watchdog.Reset(silence)
		} else {
			server := world.Start(machine)
			servers[machine] = running{server.Handler(), time.AfterFunc(silence, server.Stop)}
		}
		api := servers[machine].api
		mu.Unlock()
		if r.URL.Path != "/heartbeat" {
			api.ServeHTTP(w, r)
		}
	})
	return couchbasesim.Listen(ctx, "", mux)
}

func runServer(ctx context.Context) error {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	disk, err := os.ReadFile(diskFile)
	if errors.Is(err, fs.ErrNotExist) {
		disk = []byte(rand.Text())
		err = os.WriteFile(diskFile, disk, 0o600)
	}
	if err != nil {
		return err
	}
	host, hub := name+"."+os.Getenv("SIM_DOMAIN"), &url.URL{Scheme: "http", Host: os.Getenv("SIM_HUB"), Path: "/"}
	identify := func(r *http.Request) {
		r.Header.Set("Sim-Host", host)
		r.Header.Set("Sim-Zone", os.Getenv("SIM_ZONE"))
		r.Header.Set("Sim-Disk", string(disk))
	}

	go func() {
		client := &http.Client{Timeout: silence / 2}
		for range time.Tick(heartbeat) {
			beat := &http.Request{Method: http.MethodGet, URL: hub.JoinPath("heartbeat"), Header: http.Header{}}
			identify(beat)
			// A heartbeat that the hub refuses would look like a server that flaps.
			if response, err := client.Do(beat); err == nil {
				if response.Body.Close(); response.StatusCode != http.StatusOK {
					log.Fatalf("the hub answered a heartbeat with %s", response.Status)
				}
			}
		}
	}()

	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(hub)
		identify(r.Out)
	}}
	err = couchbasesim.Listen(ctx, "", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// Like the real server, it takes a name only if the cluster's DNS has it.
		if r.URL.Path == "/nodeInit" || r.URL.Path == "/clusterInit" {
			if _, err := net.DefaultResolver.LookupHost(r.Context(), host); err != nil {
				http.Error(w, fmt.Sprintf(`{"errors":{"hostname":"Unable to resolve %s"}}`, host), http.StatusBadRequest)
				return
			}
		}
		proxy.ServeHTTP(w, r)
	}))
	if err != nil || os.Getenv("SIM_EMPTYDIR") == "" {
		return err
	}
	// Only the pod's deletion ends it this way. The disk outlasts a power cut.
	client := &http.Client{Timeout: silence}
	response, err := client.Do(&http.Request{Method: http.MethodPost, URL: hub.JoinPath("destroy", os.Getenv("SIM_DOMAIN"), name)})
	if err != nil {
		return err
	}
	return response.Body.Close()
}
