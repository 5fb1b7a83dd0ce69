package servergroups

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase"
	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// workerPatience is how long Couchbase may keep a worker from the other clusters.
const workerPatience = 200 * time.Millisecond

// talk runs calls to Couchbase. If they take long, another worker starts in this one's place.
func talk(ctx context.Context, calls func()) {
	done := make(chan struct{})
	var watching sync.WaitGroup
	defer watching.Wait()
	defer close(done)
	watching.Go(func() {
		select {
		case <-done:
		case <-time.After(workerPatience):
			controller.StepAside(ctx)
		}
	})
	calls()
}

// dial returns a client for a member's server. The address is read from the API server each
// time: a cached one may belong to a stranger's pod by now, which would get the credentials.
func (p *pass) dial(ctx context.Context, member string) (couchbaseclient.Client, error) {
	pod, err := p.Kube.CoreV1().Pods(p.Cluster.Namespace).Get(ctx, member, metav1.GetOptions{})
	if err != nil {
		return couchbaseclient.Client{}, err
	}
	if seen := p.Pods[member]; seen == nil || seen.UID != pod.UID || !membership.Serving(pod) {
		return couchbaseclient.Client{}, fmt.Errorf("pod %s has stopped serving", member)
	}
	address := net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(couchbase.AdminPort))
	return couchbaseclient.Client{Transport: p.transport, Address: address, Credentials: p.credentials}, nil
}

// account is all that one member said.
type account struct {
	membership.Answer
	client couchbaseclient.Client
	// server is nil unless the member is part of this cluster.
	server *membership.Server
}

// readCouchbase fills in the snapshot's Server and Answers. While all is well it asks one member.
func (p *pass) readCouchbase(ctx context.Context) {
	var trusted, others []string
	for _, m := range p.Cluster.Status.Members {
		switch {
		case m.Phase == v1alpha1.MemberRemoved || !membership.Serving(p.Pods[m.Name]):
		case m.Health == v1alpha1.HealthHealthy && !m.Leaving && trusted == nil:
			trusted = []string{m.Name}
		default:
			others = append(others, m.Name)
		}
	}

	p.Answers = map[string]membership.Answer{}
	best := p.askAll(ctx, trusted, account{})
	if hasQuorum(best) {
		others = slices.DeleteFunc(others, func(name string) bool {
			node := best.server.Node(p.Cluster.Host(name))
			return node != nil && node.Status != couchbase.Unhealthy
		})
	}
	if best = p.askAll(ctx, others, best); best.server == nil {
		return
	}

	var err error
	talk(ctx, func() { err = p.readDetails(ctx, best.client, best.server) })
	if err != nil {
		p.Answers[best.server.Member] = membership.Answer{UUID: best.UUID, Err: err}
		return
	}
	p.Server = best.server
}

func hasQuorum(a account) bool { return a.server != nil && a.server.Pool.HasQuorum() }

// askAll asks members side by side, and returns the first account with a quorum, or else any.
func (p *pass) askAll(ctx context.Context, members []string, best account) account {
	accounts := make([]account, len(members))
	p.inParallel(len(members), func(i int) { accounts[i].client, accounts[i].Err = p.dial(ctx, members[i]) })
	talk(ctx, func() {
		var asking sync.WaitGroup
		for i, member := range members {
			if a := &accounts[i]; a.Err == nil {
				asking.Go(func() { a.Err = p.ask(ctx, member, a, !hasQuorum(best)) })
			}
		}
		asking.Wait()
	})
	for i, a := range accounts {
		p.Answers[members[i]] = a.Answer
		if best.server == nil || !hasQuorum(best) && hasQuorum(a) {
			best = a
		}
	}
	return best
}

func (p *pass) ask(ctx context.Context, member string, a *account, aboutCluster bool) (err error) {
	known := p.Cluster.Status.ClusterID
	if a.UUID, err = a.client.UUID(ctx); err != nil || !aboutCluster || a.UUID == "" || known != "" && a.UUID != known {
		return err
	}
	// The task comes first: if a rebalance ends between the two, it still counts as running.
	server := &membership.Server{Member: member, UUID: a.UUID}
	if server.Task, err = a.client.RebalanceTask(ctx); err != nil {
		return err
	}
	if server.Pool, err = a.client.Pool(ctx); err != nil {
		return err
	}
	if self := server.Node(p.Cluster.Host(member)); self == nil || !self.ThisNode {
		return errors.New("its cluster knows it by another name")
	}
	a.server = server
	return nil
}

func (p *pass) readDetails(ctx context.Context, client couchbaseclient.Client, server *membership.Server) (err error) {
	if slices.ContainsFunc(p.Cluster.Status.Members, func(m v1alpha1.Member) bool { return m.Group != "" }) {
		if server.Groups, err = client.Groups(ctx); err != nil {
			return err
		}
	}
	if server.AutoFailover, err = client.AutoFailover(ctx); err != nil {
		return err
	}
	server.Buckets, err = client.Buckets(ctx)
	return err
}
