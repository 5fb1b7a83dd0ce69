package servergroups

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// readObjects fills in the snapshot's Kubernetes objects.
func (p *pass) readObjects(ctx context.Context) error {
	cluster := p.stored
	key := cache.MetaObjectToName(cluster).String()
	pods, claims := p.Kube.CoreV1().Pods(cluster.Namespace), p.Kube.CoreV1().PersistentVolumeClaims(cluster.Namespace)

	listed := p.claims.ByIndex(clusterIndex, key)
	if cluster.Status.NextIndex == 0 && len(cluster.Spec.VolumeClaimTemplates) > 0 {
		// Whether there is data to pick up is too grave a question for a cache.
		live, err := claims.List(ctx, metav1.ListOptions{LabelSelector: labels.FormatLabels(cluster.Selector())})
		if err != nil {
			return fmt.Errorf("look for earlier claims: %w", err)
		}
		listed = nil
		for i := range live.Items {
			listed = append(listed, &live.Items[i])
		}
	}
	p.Objects = membership.NewObjects(cluster, p.pods.ByIndex(clusterIndex, key), listed, p.Env.Nodes.List())
	p.Cluster = p.Adopt()

	for _, m := range p.Cluster.Status.Members {
		if err := refresh(ctx, cluster, &m, m.Name, p.pods, pods, membership.OwnsPod, p.Pods); err != nil {
			return err
		}
		for _, volume := range m.Volumes {
			if err := refresh(ctx, cluster, &m, m.Claim(volume), p.claims, claims, membership.OwnsClaim, p.Claims); err != nil {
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
	cached *controller.Cache[T], client client[T], owns func(*v1alpha1.CouchbaseCluster, T) bool, into map[string]T,
) error {
	obj, exists := cached.Get(cluster.Namespace, name)
	trusted := exists && owns(cluster, obj) && obj.GetDeletionTimestamp() == nil
	if m.Phase == v1alpha1.MemberRemoved || !trusted && m.Phase != v1alpha1.MemberPending {
		var err error
		if obj, err = client.Get(ctx, name, metav1.GetOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("look for %s: %w", name, err)
		}
		exists = err == nil
	}
	delete(into, name)
	if exists && owns(cluster, obj) {
		into[name] = obj
	}
	return nil
}
