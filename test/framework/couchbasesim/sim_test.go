package couchbasesim_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/zonewise/zonewise/internal/couchbase"
	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// rig is a balanced cluster of the nodes a, b and c, each in the zone and group of its name,
// with one replica. The node d, in the zone a, is up and blank.
type rig struct {
	*testing.T
	*couchbasesim.Site
	world   *couchbasesim.World
	servers map[string]*couchbasesim.Server
}

func newRig(t *testing.T) *rig {
	world := couchbasesim.New(couchbasesim.Options{Bucket: true, Rebalance: time.Second})
	r := &rig{T: t, Site: world.Site("db.svc"), world: world, servers: map[string]*couchbasesim.Server{}}
	for name, zone := range map[string]string{"a": "a", "b": "b", "c": "c", "d": "a"} {
		r.start(name, zone)
	}
	r.must(r.initialise("a"))
	for _, name := range []string{"a", "b", "c"} {
		r.must(r.at("a").CreateGroup(t.Context(), name))
	}
	r.move("a", "a")
	r.must(r.add("b", "b"), r.add("c", "c"), r.rebalance())
	if _, err := r.Settled(); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *rig) must(errs ...error) {
	r.Helper()
	for _, err := range errs {
		if err != nil {
			r.Fatal(err)
		}
	}
}

func (r *rig) start(name, zone string) {
	r.servers[name] = r.world.Start(couchbasesim.Machine{Host: name + ".db.svc", Zone: zone, Disk: name})
}

func (r *rig) stop(name string) {
	r.servers[name].Stop()
	time.Sleep(5 * time.Second)
}

func (r *rig) at(name string) couchbaseclient.Client {
	return couchbaseclient.Client{
		Address: name, Credentials: couchbaseclient.Credentials{Username: "admin", Password: "password"},
		Transport: faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
			recorder := httptest.NewRecorder()
			r.servers[name].Handler().ServeHTTP(recorder, request)
			return recorder.Result(), nil
		}),
	}
}

func otp(names ...string) (nodes []string) {
	for _, name := range names {
		nodes = append(nodes, couchbase.OTPNode(name+".db.svc"))
	}
	return nodes
}

func setup(name string) couchbase.NodeSetup {
	return couchbase.NodeSetup{Host: name + ".db.svc", Services: []string{"kv"}}
}

func (r *rig) initialise(name string) error {
	quotas := couchbase.Settings{DataQuota: 256, IndexQuota: 256, SearchQuota: 256, EventingQuota: 256, AnalyticsQuota: 1024}
	return r.at(name).InitCluster(r.Context(), setup(name), quotas, "plasma")
}

func (r *rig) groups() couchbase.Groups {
	groups, err := r.at("a").Groups(r.Context())
	r.must(err)
	return groups
}

func (r *rig) add(name, group string) error {
	return r.at("a").AddNode(r.Context(), r.groups().Find(group), setup(name))
}

func (r *rig) move(name, group string) {
	r.must(r.at("a").MoveNodes(r.Context(), r.groups(), map[string]string{otp(name)[0]: group}))
}

func (r *rig) failOver(names ...string) error { return r.at("a").FailOver(r.Context(), otp(names...)) }

func (r *rig) rebalance(eject ...string) error {
	pool, err := r.at("a").Pool(r.Context())
	r.must(err)
	var known []string
	for _, node := range pool.Nodes {
		known = append(known, node.OTPNode)
	}
	err = r.at("a").Rebalance(r.Context(), known, otp(eject...))
	time.Sleep(2 * time.Second)
	_, _ = r.Settled() // the rebalance ends when someone looks
	time.Sleep(time.Second)
	return err
}

// A judge that never objects would pass every operator.
func TestEachMistakeIsAViolation(t *testing.T) {
	for want, mistake := range map[string]func(*rig){
		"a hard failover lost":                             func(r *rig) { r.must(r.failOver("b", "c")) },
		"was deleted while the node was in service":        func(r *rig) { r.DeletedOnPurpose("b", false) },
		"claim of c.db.svc was deleted with the last copy": func(r *rig) { r.must(r.failOver("b", "c")); r.DeletedOnPurpose("c", true) },
		"was ejected with the last copy":                   func(r *rig) { r.must(r.failOver("b", "c"), r.rebalance()) },
		"full recovery of c.db.svc erased": func(r *rig) {
			r.must(r.failOver("b", "c"), r.at("a").Recover(r.Context(), otp("c")[0], couchbase.FullRecovery), r.rebalance())
		},
		"d.db.svc was initialised while":        func(r *rig) { r.must(r.initialise("d")) },
		"added although it was initialised":     func(r *rig) { r.must(r.initialise("d"), r.add("d", "a")) },
		"started while b.db.svc was down":       func(r *rig) { r.stop("b"); r.must(r.rebalance("b")) },
		"although it could have been recovered": func(r *rig) { r.must(r.failOver("b"), r.rebalance()) },
		"b.db.svc of b in the group c":          func(r *rig) { r.move("b", "c"); r.must(r.rebalance()) },
		"the disk of b.db.svc in b is used":     func(r *rig) { r.stop("b"); r.start("b", "c") },
		"left no majority":                      func(r *rig) { r.stop("c"); r.must(r.failOver("b")) },
		"added back after it had been ejected":  func(r *rig) { r.must(r.rebalance("b"), r.add("b", "b")) },
		"was sent allowUnsafe": func(r *rig) {
			r.servers["a"].Handler().ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/controller/failOver?allowUnsafe=true", nil))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			r := newRig(t)
			if seen := r.Violations(); len(seen) > 0 {
				t.Fatalf("a proper start gave %q", seen)
			}
			mistake(r)
			if seen := strings.Join(r.Violations(), "; "); !strings.Contains(seen, want) {
				t.Errorf("got %q, want %q", seen, want)
			}
		})
	}
}

func TestRetriesAreRefusedAsTheServerRefusesThem(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, ctx := newRig(t), t.Context()
		stale := r.groups()
		r.move("c", "b")
		r.must(r.failOver("c"))
		for want, err := range map[string]error{
			`400 Bad Request {"errors":{"services":"cannot change node services`:        r.initialise("a"),
			`400 Bad Request ["Prepare join failed. Node is already part of cluster."]`: r.add("b", "b"),
			`400 Bad Request {"mismatch":1}`:                                            r.at("a").Rebalance(ctx, otp("a", "b"), nil),
			`400 Bad Request Inactive server given.`:                                    r.failOver("c"),
			`400 Bad Request Cannot remove active server.`:                              r.at("a").Eject(ctx, otp("b")[0]),
			`404 Not Found "unknown pool"`:                                              r.at("d").Configure(ctx, couchbase.Settings{}),
			`409 Conflict []`:                                                           r.at("a").MoveNodes(ctx, stale, nil),
		} {
			if !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v, want %s", err, want)
			}
		}
	})
}
