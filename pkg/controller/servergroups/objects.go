package servergroups

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// readObjects fills in the snapshot's Kubernetes objects. It returns an Outcome if a restore has yet to bring some.
func (s *syncContext) readObjects(ctx context.Context) error {
	cluster := s.owner.Object
	key := cache.MetaObjectToName(cluster).String()

	listed := s.claims.Cache.ByIndex(clusterIndex, key)
	if cluster.Status.NextIndex == 0 && len(cluster.Spec.VolumeClaimTemplates) > 0 {
		// Whether there is data to pick up is too grave a question for a cache.
		live, err := s.Kube.CoreV1().PersistentVolumeClaims(cluster.Namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(cluster.Selector())})
		if err != nil {
			return fmt.Errorf("look for earlier claims: %w", err)
		}
		listed = nil
		for i := range live.Items {
			listed = append(listed, &live.Items[i])
		}
	}
	s.Objects = membership.NewObjects(cluster, s.pods.Cache.ByIndex(clusterIndex, key), listed, s.Env.Nodes.List(""))
	if err := s.awaitRestore(ctx); err != nil {
		return err
	}
	s.Cluster = s.Adopt()

	for _, m := range s.Cluster.Status.Members {
		if err := refresh(ctx, cluster, &m, m.Name, s.pods, membership.OwnsPod, s.Pods); err != nil {
			return err
		}
		for _, volume := range m.Volumes {
			if err := refresh(ctx, cluster, &m, m.Claim(volume), s.claims, membership.OwnsClaim, s.Claims); err != nil {
				return err
			}
		}
	}
	return nil
}

// refresh makes into hold the named object if it exists and is the cluster's. An absence that
// would make a member count as lost or as cleaned up is checked with the API server: the cache
// may be behind, and it misses an object that has lost its labels.
func refresh[T controller.Object](ctx context.Context, cluster *v1alpha1.CouchbaseCluster, m *v1alpha1.Member, name string,
	kind *controller.Applier[T], owns func(*v1alpha1.CouchbaseCluster, T) bool, into map[string]T,
) (err error) {
	obj, exists := kind.Cache.Get(cluster.Namespace, name)
	trusted := exists && owns(cluster, obj) && obj.GetDeletionTimestamp() == nil
	if m.Phase == v1alpha1.MemberRemoved || !trusted && m.Phase != v1alpha1.MemberPending {
		obj, err = kind.Get(ctx, cluster.Namespace, name)
		exists = obj != *new(T)
	}
	delete(into, name)
	if exists && owns(cluster, obj) {
		into[name] = obj
	}
	return err
}

// awaitRestore keeps a restored cluster from making empty claims or new credentials, which would
// take the names of those that are on their way.
func (s *syncContext) awaitRestore(ctx context.Context) error {
	inventory, restored := controller.InventoryOf(s.Cluster)
	if !restored {
		return nil
	}
	var missing []string
	if secret, err := s.secrets.Get(ctx, s.Cluster.Namespace, s.Cluster.AdminSecret()); err != nil {
		return err
	} else if secret == nil {
		missing = append(missing, "Secret "+s.Cluster.AdminSecret())
	}
	for _, name := range inventory.Claims {
		if s.Claims[name] == nil {
			missing = append(missing, "claim "+name)
		}
	}
	if len(missing) == 0 {
		return nil
	}
	return outcome.New(controller.ReasonWaitingForRestore, "this is a copy of an earlier cluster: restore what it had, or remove the annotation %s to go on without %s",
		controller.InventoryAnnotation, strings.Join(missing, ", "))
}

// claimsWithData are those that a restore must bring.
func claimsWithData(cluster *v1alpha1.CouchbaseCluster) (claims []string) {
	for _, m := range cluster.Status.Members {
		if m.Phase == v1alpha1.MemberActive && !m.Lost {
			for _, volume := range m.Volumes {
				claims = append(claims, m.Claim(volume))
			}
		}
	}
	return claims
}
