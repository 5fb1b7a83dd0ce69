package varnish

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// planConfigMaps creates or adopts the VCL ConfigMap, whose contents are the user's. It gives
// back those that the cluster used before, or deleting the cluster would take them along.
func (p *plan) planConfigMaps(s *snapshot) {
	vc := s.vc
	write := func(live, desired *corev1.ConfigMap, why string) {
		if live == nil || !equality.Semantic.DeepEqual(live.ObjectMeta, desired.ObjectMeta) {
			p.configMaps = append(p.configMaps, change[*corev1.ConfigMap]{live, desired, why})
		}
	}
	for _, own := range s.ownConfigMaps {
		isVCL := componentOf(own) == vclConfigMap && own.Name != grafanaDashboard.name(vc)
		if isVCL && own.Name != vc.Spec.VCL.ConfigMapName && controller.HasOwner(own, vc.UID) {
			write(own, released(own, vc), "the cluster no longer uses it")
		}
	}

	switch live := s.configMap; {
	case live == nil:
		var replacement *corev1.ConfigMap
		if replacement, p.missingVCL = p.replacementVCL(s); replacement == nil {
			p.problems.Record(p.missingVCL)
			return
		}
		replacement.Namespace, replacement.Name = vc.Namespace, vc.Spec.VCL.ConfigMapName
		write(nil, adopted(replacement, vc), "it was missing")
	case hasForeignController(live) || componentOf(live) == grafanaDashboard || componentOf(live) == vclBackup:
		p.problems.Record(&controller.NotOwnedError{Kind: "ConfigMap", Name: cache.MetaObjectToName(live)})
	default:
		write(live, adopted(live, vc), "the cluster uses it")
		p.planBackup(s)
	}
}

func hasForeignController(obj metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(obj)
	return owner != nil && !isCluster(*owner)
}

// adopted returns the ConfigMap with vc among its owners. Several clusters may share one:
// the first labels it, and the garbage collector waits for the last.
func adopted(live *corev1.ConfigMap, vc *v1alpha1.VarnishCluster) *corev1.ConfigMap {
	configMap := live.DeepCopy()
	if !controller.HasOwner(configMap, vc.UID) {
		ref := metav1.NewControllerRef(vc, v1alpha1.VarnishClusterKind)
		ref.Controller = new(metav1.GetControllerOfNoCopy(configMap) == nil)
		configMap.OwnerReferences = append(configMap.OwnerReferences, *ref)
	}
	if first := configMap.OwnerReferences[slices.IndexFunc(configMap.OwnerReferences, isCluster)]; first.UID == vc.UID {
		inherited := inheritedLabels(vc, true)
		for own := range controller.WithoutListed(live.Labels, live.Annotations[annotationInherited]) {
			delete(inherited, own)
		}
		inherit(&configMap.ObjectMeta, inherited, merged(trackingLabels(live), vclConfigMap.selector(vc)))
	} else if _, labelled := configMap.Labels[v1alpha1.LabelOwner]; !labelled {
		configMap.Labels = merged(configMap.Labels, vclConfigMap.selector(vc)) // or the cache would not hold it
	}
	return configMap
}

func released(live *corev1.ConfigMap, vc *v1alpha1.VarnishCluster) *corev1.ConfigMap {
	configMap := live.DeepCopy()
	configMap.OwnerReferences = controller.WithoutOwner(configMap.OwnerReferences, vc.UID)
	if !slices.ContainsFunc(configMap.OwnerReferences, isCluster) {
		inherit(&configMap.ObjectMeta, nil, trackingLabels(live))
		for key := range vc.PodLabels() {
			delete(configMap.Labels, key)
		}
	}
	return configMap
}

// trackingLabels are never changed on a VCL ConfigMap, which may be in Git under another application.
func trackingLabels(configMap *corev1.ConfigMap) map[string]string {
	tracking := maps.Clone(configMap.Labels)
	maps.DeleteFunc(tracking, func(key, _ string) bool { return !isTrackingLabel(key) })
	return tracking
}
