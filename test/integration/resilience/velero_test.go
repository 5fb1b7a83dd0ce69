package resilience

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// veleroOrder is the order in which Velero restores: some kinds first, and the rest by name.
var veleroOrder = []string{
	"PersistentVolumeClaim", "ServiceAccount", "Secret", "ConfigMap", "Pod", "ControllerRevision", "CouchbaseCluster",
	"PodDisruptionBudget", "RoleBinding", "Role", "Service", "StatefulSet", "VarnishCluster", "VerticalPodAutoscaler",
}

// backup is a namespace's objects, by kind.
type backup map[string][]*blackbox.Object

func backUp(n blackbox.Tenant) backup {
	b := backup{}
	for _, obj := range n.List(veleroOrder...) {
		b[obj.GetKind()] = append(b[obj.GetKind()], obj)
	}
	return b
}

// destroy deletes a cluster and all that it left behind. The disks stay, as snapshots would.
func (b backup) destroy(n blackbox.Tenant, ref string) {
	n.Helper()
	n.Delete(ref, metav1.DeletePropagationBackground)
	awaitNoPods(n)
	for _, kind := range []string{"PersistentVolumeClaim", "Secret"} {
		framework.Check(n, n.Client(kind).DeleteCollection(n.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	}
	for _, obj := range slices.Concat(slices.Collect(maps.Values(b))...) {
		if ref := blackbox.Ref(obj); ref != "ServiceAccount/default" && ref != "ConfigMap/kube-root-ca.crt" {
			n.AwaitGone(ref)
		}
	}
	for _, claim := range b["PersistentVolumeClaim"] {
		volume := "PersistentVolume/" + strings.Trim(blackbox.Field(claim, "spec.volumeName"), `"`)
		n.Patch(volume, "spec: {claimRef: {uid: null, resourceVersion: null}}")
	}
}

// restore creates the objects of some kinds as Velero does, and skips those that exist.
func (b backup) restore(n blackbox.Tenant, kinds ...string) {
	n.Helper()
	for _, kind := range kinds {
		for _, saved := range b[kind] {
			if _, err := n.Client(kind).Create(n.Context(), asRestored(saved), metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
				framework.Check(n, err)
			}
		}
	}
}

func asRestored(saved *blackbox.Object) *blackbox.Object {
	obj := saved.DeepCopy()
	delete(obj.Object, "metadata")
	delete(obj.Object, "status")
	obj.SetName(saved.GetName())
	obj.SetLabels(saved.GetLabels())
	annotations := saved.GetAnnotations()
	maps.DeleteFunc(annotations, func(key, _ string) bool {
		return strings.HasPrefix(key, "pv.kubernetes.io/") || strings.HasPrefix(key, "volume.kubernetes.io/")
	})
	obj.SetAnnotations(annotations)
	unstructured.RemoveNestedField(obj.Object, "spec", "nodeName")
	if blackbox.Field(obj, "spec.clusterIP") != `"None"` {
		unstructured.RemoveNestedField(obj.Object, "spec", "clusterIP")
		unstructured.RemoveNestedField(obj.Object, "spec", "clusterIPs")
	}
	return obj
}

func awaitNoPods(n blackbox.Tenant) {
	n.Helper()
	framework.Eventually(n, func() error {
		if left := len(n.List("Pod")); left > 0 {
			return fmt.Errorf("%d pods are left", left)
		}
		return nil
	})
}
