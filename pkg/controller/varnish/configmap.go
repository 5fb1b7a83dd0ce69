package varnish

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// syncConfigMap creates or adopts the VCL ConfigMap, whose contents are the user's. It returns
// the ConfigMap that the pods read, even if that could not be adopted.
func (c *loop) syncConfigMap(ctx context.Context, vc *v1alpha1.VarnishCluster) (*corev1.ConfigMap, error) {
	releaseErr := c.releaseFormerConfigMaps(ctx, vc)
	live, err := c.configMaps.find(ctx, vc.Namespace, vc.Spec.VCL.ConfigMapName)
	if apierrors.IsNotFound(err) {
		fresh := &corev1.ConfigMap{Data: vcl.Defaults(vc.Spec.VCL.EntrypointFileName)}
		fresh.Namespace, fresh.Name = vc.Namespace, vc.Spec.VCL.ConfigMapName
		created, err := c.configMaps.write(ctx, adopted(fresh, vc), "it was missing")
		return created, errors.Join(err, releaseErr)
	}
	if err != nil {
		return nil, fmt.Errorf("get ConfigMap %s: %w", vc.Spec.VCL.ConfigMapName, err)
	}

	part := component(live.Labels[v1alpha1.LabelComponent])
	if owner := metav1.GetControllerOfNoCopy(live); owner != nil && !isCluster(*owner) || part == grafanaDashboard {
		return live, &controller.NotOwnedError{Kind: "ConfigMap", Name: cache.MetaObjectToName(live)}
	}
	desired := adopted(live, vc)
	if equality.Semantic.DeepEqual(desired.ObjectMeta, live.ObjectMeta) {
		return live, releaseErr
	}
	// A reference to a cluster that is gone would have the user's VCL collected.
	if err := c.confirm(ctx, vc); err != nil {
		return live, err
	}
	updated, err := c.configMaps.write(ctx, desired, "the cluster uses it")
	if err != nil {
		return live, err
	}
	return updated, releaseErr
}

// adopted returns the ConfigMap with vc among its owners. Several clusters may share one:
// the first labels it, and the garbage collector waits for the last.
func adopted(live *corev1.ConfigMap, vc *v1alpha1.VarnishCluster) *corev1.ConfigMap {
	configMap := live.DeepCopy()
	if !slices.ContainsFunc(configMap.OwnerReferences, refersTo(vc)) {
		ref := metav1.NewControllerRef(vc, v1alpha1.VarnishClusterKind)
		ref.Controller = new(metav1.GetControllerOfNoCopy(configMap) == nil)
		configMap.OwnerReferences = append(configMap.OwnerReferences, *ref)
	}
	if first := configMap.OwnerReferences[slices.IndexFunc(configMap.OwnerReferences, isCluster)]; first.UID == vc.UID {
		inherit(&configMap.ObjectMeta, vc.Labels, vclConfigMap.selector(vc))
	} else if _, labelled := configMap.Labels[v1alpha1.LabelOwner]; !labelled {
		configMap.Labels = merged(configMap.Labels, vclConfigMap.selector(vc)) // or the cache would not hold it
	}
	return configMap
}

// releaseFormerConfigMaps gives back what the cluster no longer uses, so that deleting it later
// does not take along a ConfigMap that has found another use.
func (c *loop) releaseFormerConfigMaps(ctx context.Context, vc *v1alpha1.VarnishCluster) error {
	for _, listed := range c.configMaps.Cache.ByIndex(ownerIndex, cache.MetaObjectToName(vc).String()) {
		isVCL := component(listed.Labels[v1alpha1.LabelComponent]) == vclConfigMap && listed.Name != grafanaDashboard.name(vc)
		if !isVCL || listed.Name == vc.Spec.VCL.ConfigMapName || !slices.ContainsFunc(listed.OwnerReferences, refersTo(vc)) {
			continue
		}
		former := listed.DeepCopy()
		former.OwnerReferences = slices.DeleteFunc(former.OwnerReferences, refersTo(vc))
		if !slices.ContainsFunc(former.OwnerReferences, isCluster) {
			inherit(&former.ObjectMeta, nil, nil)
			for key := range vc.PodLabels() {
				delete(former.Labels, key)
			}
		}
		former.ManagedFields = nil
		if _, err := c.Kube.CoreV1().ConfigMaps(vc.Namespace).Update(ctx, former, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("release ConfigMap %s: %w", former.Name, err)
		}
		klog.FromContext(ctx).V(2).Info("Released a ConfigMap that the cluster no longer uses", "configMap", klog.KObj(former))
	}
	return nil
}

func refersTo(vc *v1alpha1.VarnishCluster) func(metav1.OwnerReference) bool {
	return func(ref metav1.OwnerReference) bool { return ref.UID == vc.UID }
}
