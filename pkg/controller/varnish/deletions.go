package varnish

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/controller"
)

// deletions remembers, for each cluster, since when an object is known to be gone. A restart of
// the operator only makes the pauses that count from then longer.
type deletions struct{ byCluster sync.Map }

type deletion struct {
	noticed time.Time
	// configMap is the last state, if an event told it. No sync may have seen its last edit.
	configMap *corev1.ConfigMap
}

// notice returns the first deletion that was noticed or recorded since forget.
func (d *deletions) notice(cluster cache.ObjectName) deletion {
	known, _ := d.byCluster.LoadOrStore(cluster, deletion{noticed: time.Now()})
	return known.(deletion)
}

func (d *deletions) record(cluster cache.ObjectName, configMap *corev1.ConfigMap) {
	d.byCluster.Store(cluster, deletion{time.Now(), configMap})
}

func (d *deletions) forget(cluster cache.ObjectName) { d.byCluster.Delete(cluster) }

// forgetBefore keeps the deletion of live itself, which may have come since a sync read it.
func (d *deletions) forgetBefore(cluster cache.ObjectName, live *corev1.ConfigMap) {
	if known, ok := d.byCluster.Load(cluster); ok {
		if deleted := known.(deletion).configMap; deleted == nil || deleted.UID != live.UID {
			d.byCluster.CompareAndDelete(cluster, known)
		}
	}
}

func (c *varnishController) watchDeletedVCL(ctx context.Context) {
	c.configMaps.Cache.OnChange(ctx, func(before, after *corev1.ConfigMap) {
		if after != nil || componentOf(before) != vclConfigMap {
			return
		}
		for _, cluster := range ownersOf(before) {
			c.deletedVCL.record(cluster, before)
			c.queue.Add(cluster)
		}
	})
}

// dropBackup deletes what we keep of a deleted cluster's VCL, once no successor has come for it.
func (c *varnishController) dropBackup(ctx context.Context, key cache.ObjectName) error {
	if wait := time.Until(c.deletedClusters.notice(key).noticed.Add(c.restoreDelay)); wait > 0 {
		c.queue.AddAfter(key, wait)
		return nil
	}
	if _, exists := c.configMaps.Cache.Get(key.Namespace, vclBackup.nameFor(key)); exists {
		switch _, err := c.Zonewise.VarnishV1alpha1().VarnishClusters(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}); {
		case err == nil:
			return controller.ErrStale
		case !apierrors.IsNotFound(err):
			return err
		}
		if err := c.configMaps.prune(ctx, key, "", func(component, string) bool { return false }); err != nil {
			return err
		}
	}
	c.deletedVCL.forget(key)
	c.deletedClusters.forget(key)
	return nil
}
