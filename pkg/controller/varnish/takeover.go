package varnish

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

const ibmFinalizerSuffix = ".finalizers.varnishcluster.ibm.com"

// keptRoles says which of the roles that IBM's operator made must stay as they are.
type keptRoles struct{ role, clusterRole bool }

// keepsIBMRoles keeps IBM's roles while a pod with IBM's sidecar needs them. They are only ever
// left alone, never written: they can read every Secret, and anyone can make a pod look old.
func (c *varnishController) keepsIBMRoles(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod) keptRoles {
	if !slices.ContainsFunc(pods, runsIBMSidecar) {
		return keptRoles{}
	}
	isIBMs := func(obj metav1.Object) bool {
		return obj.GetLabels()[v1alpha1.LabelUID] == string(vc.UID) && !controller.WasApplied(obj)
	}
	namespaced, hasRole := c.roles.Cache.Get(vc.Namespace, role.name(vc))
	clusterWide, hasClusterRole := c.clusterRoles.Cache.Get("", clusterRole.name(vc))
	return keptRoles{role: hasRole && isIBMs(namespaced), clusterRole: hasClusterRole && isIBMs(clusterWide)}
}

func runsIBMSidecar(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Spec.InitContainers, func(c corev1.Container) bool { return c.Name == installContainer })
}

// removeIBMFinalizers lets go of a deleted cluster that IBM's operator once held. We add none
// ourselves: prune finds leftovers by their labels, also after downtime.
func removeIBMFinalizers(meta *metav1.ObjectMeta) {
	meta.Finalizers = slices.DeleteFunc(meta.Finalizers, func(name string) bool { return strings.HasSuffix(name, ibmFinalizerSuffix) })
}
