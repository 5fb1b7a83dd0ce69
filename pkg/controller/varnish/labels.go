package varnish

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// annotationInherited lists the user's labels on an object that also has labels of others.
const annotationInherited = "zonewise.io/inherited-labels"

// argoCDIgnores keeps Argo CD from claiming an ownerless object, whichever label it tracks by.
var argoCDIgnores = map[string]string{
	"argocd.argoproj.io/compare-options": "IgnoreExtraneous",
	"argocd.argoproj.io/sync-options":    "Prune=false",
}

// isTrackingLabel reports whether a deployment tool takes an object with this label for its own.
func isTrackingLabel(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return key == "app.kubernetes.io/instance" || strings.HasSuffix(domain, ".toolkit.fluxcd.io") ||
		slices.Contains([]string{"argocd.argoproj.io", "kapp.k14s.io", "applyset.kubernetes.io", "objectset.rio.cattle.io"}, domain)
}

// inheritedLabels returns the cluster's labels that a child gets. Argo CD and Flux leave a child
// with an owner alone, so that one keeps their labels. kubectl's ApplySets would prune it.
func inheritedLabels(vc *v1alpha1.VarnishCluster, hasOwner bool) map[string]string {
	inherited := maps.Clone(vc.Labels)
	maps.DeleteFunc(inherited, func(key, _ string) bool {
		return strings.HasPrefix(key, "applyset.kubernetes.io/") || !hasOwner && isTrackingLabel(key)
	})
	return inherited
}

// inheritedByPods leaves out the labels that would put the pods behind the no-cache Service.
func inheritedByPods(s *snapshot) map[string]string {
	inherited, backends := inheritedLabels(s.vc, true), s.vc.Spec.Backend.Selector
	if selects(backends, merged(inherited, s.podLabels)) {
		for key := range backends {
			delete(inherited, key)
		}
	}
	return inherited
}

// selects reports whether a Service with the selector reaches a pod with the labels.
func selects(selector, podLabels map[string]string) bool {
	return len(selector) > 0 && labels.SelectorFromValidatedSet(selector).Matches(labels.Set(podLabels))
}

// notOurCacheServices spares the watch of all Services those that are meant to reach Varnish pods.
const notOurCacheServices = v1alpha1.LabelComponent + " notin (" + string(cacheService+","+headlessService+","+purgeService) + ")"

// watchAllServices keeps the selector of each Service that does not ask for Varnish pods by name.
func (c *varnishController) watchAllServices(ctx context.Context, services coreinformers.ServiceInformer) {
	c.allServices = controller.NewCache(services.Informer(), services.Lister().Services, controller.CacheOptions[*corev1.Service]{
		Trim: func(service *corev1.Service) {
			selector := service.Spec.Selector
			if selector[v1alpha1.LabelOwner] != "" || selector[v1alpha1.LabelUID] != "" || selector[v1alpha1.LabelComponent] != "" {
				selector = nil
			}
			*service = corev1.Service{
				ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name, UID: service.UID, ResourceVersion: service.ResourceVersion},
				Spec:       corev1.ServiceSpec{Selector: selector},
			}
		},
		Same: func(before, after *corev1.Service) bool { return maps.Equal(before.Spec.Selector, after.Spec.Selector) },
	})
	c.allServices.OnEach(ctx, func(service *corev1.Service) {
		for _, vc := range c.clusters.List(service.Namespace) {
			if selects(service.Spec.Selector, vc.Labels) {
				c.queue.Add(cache.MetaObjectToName(vc))
			}
		}
	})
}

// inherit replaces the labels that obj once inherited by the given ones, and then sets the fixed ones.
func inherit(obj *metav1.ObjectMeta, inherited, fixed map[string]string) {
	obj.Labels = merged(controller.WithoutListed(obj.Labels, obj.Annotations[annotationInherited]), inherited, fixed)
	obj.Annotations = merged(obj.Annotations, map[string]string{annotationInherited: controller.ListKeys(inherited)})
	if len(inherited) == 0 {
		delete(obj.Annotations, annotationInherited)
	}
}

// merged returns a new map in which later arguments win.
func merged(all ...map[string]string) map[string]string {
	result := map[string]string{}
	for _, m := range all {
		maps.Copy(result, m)
	}
	return result
}
