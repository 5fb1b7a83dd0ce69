package servergroups

import (
	"context"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/ptr"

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
	if err := s.confirmUnrecorded(ctx); err != nil {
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
	s.readStorageClasses(ctx)
	return nil
}

// confirmUnrecorded checks with the API server the pods and claims that no member has. The cache
// may still show those of a member that has just been removed.
func (s *syncContext) confirmUnrecorded(ctx context.Context) error {
	recorded := sets.New[string]()
	for _, m := range s.Cluster.Status.Members {
		recorded.Insert(m.Name)
		for _, volume := range m.Volumes {
			recorded.Insert(m.Claim(volume))
		}
	}
	return errors.Join(dropDeleted(ctx, s.pods, s.Pods, recorded), dropDeleted(ctx, s.claims, s.Claims, recorded))
}

func dropDeleted[T controller.Object](ctx context.Context, kind *controller.Applier[T], objects map[string]T, skip sets.Set[string]) error {
	for name, obj := range objects {
		if skip.Has(name) || obj.GetDeletionTimestamp() != nil {
			continue
		}
		live, err := kind.Get(ctx, obj.GetNamespace(), name)
		if err != nil {
			return err
		}
		if live == *new(T) || live.GetDeletionTimestamp() != nil {
			delete(objects, name)
		}
	}
	return nil
}

// readStorageClasses finds out which undersized claims can grow. A class that cannot be read counts
// as allowing it: a refused patch says why, and costs less than replacing every member.
func (s *syncContext) readStorageClasses(ctx context.Context) {
	s.Expandable = map[string]bool{}
	for _, m := range s.Cluster.Status.Members {
		for claim := range s.Undersized(&m) {
			name := ptr.Deref(claim.Spec.StorageClassName, "")
			if _, read := s.Expandable[name]; read || name == "" {
				continue
			}
			if class, err := s.Kube.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{}); err == nil {
				s.Expandable[name] = ptr.Deref(class.AllowVolumeExpansion, false)
			} else {
				s.Expandable[name] = !apierrors.IsNotFound(err)
			}
		}
	}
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
	if !restored || s.hasOwnMembers() {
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

// hasOwnMembers tells a running cluster that was given an old inventory from a copy, which has taken nothing over yet.
func (s *syncContext) hasOwnMembers() bool {
	for _, pod := range s.Pods {
		if metav1.IsControlledBy(pod, s.Cluster) {
			return true
		}
	}
	for _, claim := range s.Claims {
		if claim.Labels[v1alpha1.LabelClusterUID] == string(s.Cluster.UID) {
			return true
		}
	}
	return false
}

// claimsWithData are those that a restore must bring.
func claimsWithData(cluster *v1alpha1.CouchbaseCluster) (claims []string) {
	for _, m := range cluster.Status.Members {
		if m.Phase == v1alpha1.MemberActive && !m.Lost && membership.Persistent(&m) {
			for _, volume := range m.Volumes {
				claims = append(claims, m.Claim(volume))
			}
		}
	}
	return claims
}
