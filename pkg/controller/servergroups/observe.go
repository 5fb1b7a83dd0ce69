package servergroups

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase"
	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// dial returns a client for a member's server. The address is read from the API server each
// time: a cached one may belong to a stranger's pod by now, which would get the credentials.
func (s *syncContext) dial(ctx context.Context, member string) (couchbaseclient.Client, error) {
	pod, err := s.Kube.CoreV1().Pods(s.Cluster.Namespace).Get(ctx, member, metav1.GetOptions{})
	if err != nil {
		return couchbaseclient.Client{}, err
	}
	if seen := s.Pods[member]; seen == nil || seen.UID != pod.UID || !membership.Serving(pod) {
		return couchbaseclient.Client{}, fmt.Errorf("pod %s has stopped serving", member)
	}
	address := net.JoinHostPort(pod.Status.PodIP, strconv.Itoa(couchbase.AdminPort))
	return couchbaseclient.Client{Transport: s.transport, Address: address, Credentials: s.credentials}, nil
}

// memberReply is all that one member said.
type memberReply struct {
	membership.Answer
	client couchbaseclient.Client
	// server is nil unless the member is part of this cluster.
	server *membership.Server
}

// readCouchbase fills in the snapshot's Server and Answers. While all is well it asks one member.
func (s *syncContext) readCouchbase(ctx context.Context) {
	var healthy, others []string
	for _, m := range s.Cluster.Status.Members {
		switch {
		case m.Phase == v1alpha1.MemberRemoved || !membership.Serving(s.Pods[m.Name]):
		case m.Health == v1alpha1.HealthHealthy && !m.Leaving && healthy == nil:
			healthy = []string{m.Name}
		default:
			others = append(others, m.Name)
		}
	}

	s.Answers = map[string]membership.Answer{}
	best := s.askAll(ctx, healthy, memberReply{})
	if hasQuorum(best) {
		others = slices.DeleteFunc(others, func(name string) bool {
			node := best.server.Node(s.Cluster.Host(name))
			return node != nil && node.Status != couchbase.Unhealthy
		})
	}
	if best = s.askAll(ctx, others, best); best.server == nil {
		return
	}

	if err := s.readDetails(ctx, best.client, best.server); err != nil {
		s.Answers[best.server.Member] = membership.Answer{UUID: best.UUID, Err: err}
		return
	}
	s.Server = best.server
}

func hasQuorum(a memberReply) bool { return a.server != nil && a.server.Pool.HasQuorum() }

// askAll asks members side by side, and returns the first reply with a quorum, or else any.
func (s *syncContext) askAll(ctx context.Context, members []string, best memberReply) memberReply {
	replies := make([]memberReply, len(members))
	controller.Parallelize(parallelRequests, len(members), func(i int) { replies[i].client, replies[i].Err = s.dial(ctx, members[i]) })
	controller.Parallelize(len(members), len(members), func(i int) {
		if a := &replies[i]; a.Err == nil {
			a.Err = s.ask(ctx, members[i], a, !hasQuorum(best))
		}
	})
	for i, a := range replies {
		s.Answers[members[i]] = a.Answer
		if best.server == nil || !hasQuorum(best) && hasQuorum(a) {
			best = a
		}
	}
	return best
}

func (s *syncContext) ask(ctx context.Context, member string, a *memberReply, aboutCluster bool) (err error) {
	known := s.Cluster.Status.ClusterID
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
	if self := server.Node(s.Cluster.Host(member)); self == nil || !self.ThisNode {
		return errors.New("its cluster knows it by another name")
	}
	a.server = server
	return nil
}

func (s *syncContext) readDetails(ctx context.Context, client couchbaseclient.Client, server *membership.Server) (err error) {
	if slices.ContainsFunc(s.Cluster.Status.Members, func(m v1alpha1.Member) bool { return m.Group != "" }) {
		if server.Groups, err = client.Groups(ctx); err != nil {
			return err
		}
	}
	if server.AutoFailover, err = client.AutoFailover(ctx); err != nil {
		return err
	}
	if s.Cluster.Spec.Cluster.Indexer.NumReplica != nil {
		if server.IndexSettings, err = client.IndexSettings(ctx); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(server.Pool.Nodes, func(n couchbase.Node) bool { return slices.Contains(n.Services, serviceNames[v1alpha1.ServiceIndex]) }) {
		// Without the list only what concerns indexes has to wait.
		if server.Indexes, err = client.Indexes(ctx); err != nil {
			server.Indexes = couchbase.IndexStatus{Warnings: []string{err.Error()}}
		}
	}
	server.Buckets, err = client.Buckets(ctx)
	return err
}
