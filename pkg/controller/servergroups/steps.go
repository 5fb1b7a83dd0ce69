package servergroups

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/couchbase"
	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// reasonIndexLost is that of a Warning Event.
const reasonIndexLost = "IndexLost"

// executeStep asks Couchbase for one step. It never retries: the next sync reads what came of it.
func (s *syncContext) executeStep(ctx context.Context, step membership.Step) error {
	if err := s.confirmMembers(); err != nil {
		return err
	}
	var addressee string
	if step.Action == membership.Initialize {
		addressee = step.Members[0]
	} else {
		addressee = s.Server.Member
	}
	client, err := s.dial(ctx, addressee)
	if err == nil {
		err = s.callCouchbase(ctx, client, step)
	}
	if err != nil {
		// The cause is flattened, so that a conflict in Couchbase is not taken for a stale cache.
		return outcome.New(reasonStepFailed, "cannot %s: %v", step, err)
	}
	klog.FromContext(ctx).V(2).Info("Asked Couchbase", "step", step, "member", addressee)
	s.Recorder.Eventf(s.Cluster, corev1.EventTypeNormal, string(step.Action), "Asked Couchbase to %s", step)
	if len(step.LostIndexes) > 0 {
		s.Recorder.Eventf(s.Cluster, corev1.EventTypeWarning, reasonIndexLost, "Indexes such as %s had their only replica on storage that is gone: create them again", strings.Join(step.LostIndexes, ", "))
	}
	return nil
}

func (s *syncContext) callCouchbase(ctx context.Context, client couchbaseclient.Client, step membership.Step) error {
	switch step.Action {
	case membership.Initialize:
		return client.InitCluster(ctx, nodeSetup(s.Objects, s.member(step.Members[0])), step.Settings, s.Cluster.Spec.Cluster.IndexStorageMode())
	case membership.Configure:
		return client.Configure(ctx, step.Settings)
	case membership.SetAutoFailover:
		return client.SetAutoFailover(ctx, step.AutoFailover)
	case membership.ConfigureIndexer:
		return client.SetIndexSettings(ctx, step.IndexSettings)
	case membership.CreateGroups:
		return each(step.Groups, func(group string) error { return client.CreateGroup(ctx, group) })
	case membership.Regroup:
		moves := map[string]string{}
		for _, name := range step.Members {
			moves[s.otpNode(name)] = s.member(name).Group
		}
		return client.MoveNodes(ctx, s.Server.Groups, moves)
	case membership.AddMembers:
		return each(step.Members, func(name string) error { return s.add(ctx, client, s.member(name)) })
	case membership.FailOver:
		return client.FailOver(ctx, s.otpNodes(step.Members))
	case membership.GracefulFailOver:
		return client.FailOverGracefully(ctx, s.otpNode(step.Members[0]))
	case membership.Recover:
		return s.recover(ctx, client, step.Members, step.Recovery)
	case membership.Eject:
		return each(step.Members, func(name string) error { return client.Eject(ctx, s.otpNode(name)) })
	case membership.Rebalance:
		return s.rebalance(ctx, client, step)
	}
	return fmt.Errorf("unknown action %s", step.Action)
}

func (s *syncContext) add(ctx context.Context, cluster couchbaseclient.Client, m *v1alpha1.Member) error {
	node, err := s.dial(ctx, m.Name)
	if err != nil {
		return err
	}
	setup := nodeSetup(s.Objects, m)
	if err := node.InitNode(ctx, setup); err != nil {
		return err
	}
	return cluster.AddNode(ctx, s.Server.Groups.Find(m.Group), setup)
}

func (s *syncContext) recover(ctx context.Context, client couchbaseclient.Client, members []string, recovery couchbase.Recovery) error {
	return each(members, func(name string) error { return client.Recover(ctx, s.otpNode(name), recovery) })
}

func (s *syncContext) rebalance(ctx context.Context, client couchbaseclient.Client, step membership.Step) error {
	var known []string
	for _, node := range s.Server.Pool.Nodes {
		known = append(known, node.OTPNode)
	}
	err := client.Rebalance(ctx, known, s.otpNodes(step.Members))
	if !couchbaseclient.IsDeltaRecoveryImpossible(err) || len(step.FullIfRefused) == 0 {
		return err
	}
	klog.FromContext(ctx).V(2).Info("Delta recovery is impossible, recovering in full", "members", step.FullIfRefused)
	if err := s.recover(ctx, client, step.FullIfRefused, couchbase.FullRecovery); err != nil {
		return err
	}
	return client.Rebalance(ctx, known, s.otpNodes(step.Members))
}

func (s *syncContext) member(name string) *v1alpha1.Member {
	members := s.Cluster.Status.Members
	return &members[slices.IndexFunc(members, func(m v1alpha1.Member) bool { return m.Name == name })]
}

func (s *syncContext) otpNode(member string) string { return couchbase.OTPNode(s.Cluster.Host(member)) }

func (s *syncContext) otpNodes(members []string) []string {
	names := make([]string, len(members))
	for i, member := range members {
		names[i] = s.otpNode(member)
	}
	return names
}

// each tries every name in turn, since Couchbase takes one change at a time, and returns the first failure.
func each(names []string, do func(name string) error) (first error) {
	for _, name := range names {
		if err := do(name); err != nil && first == nil {
			first = fmt.Errorf("%s: %w", name, err)
		}
	}
	return first
}
