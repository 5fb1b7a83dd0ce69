package varnish

import (
	"cmp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// component is a value of the varnish-component label.
type component string

const (
	statefulSet        component = v1alpha1.ComponentVarnish
	cacheService       component = "cache-service"
	noCacheService     component = "nocache-service"
	headlessService    component = "headless-service"
	purgeService       component = "purge-service"
	vclConfigMap       component = "vcl-file-configmap"
	vclBackup          component = "vcl-backup"
	adminSecret        component = "secret"
	purgeSecret        component = "purge-secret"
	disruptionBudget   component = "poddisruptionbudget"
	serviceAccount     component = "serviceaccount"
	role               component = "role"
	roleBinding        component = "rolebinding"
	extraRole          component = "extra-role"
	extraRoleBinding   component = "extra-rolebinding"
	clusterRole        component = "clusterrole"
	clusterRoleBinding component = "clusterrolebinding"
	serviceMonitor     component = "prometheus-servicemonitor"
	grafanaDashboard   component = "grafana-dashboard"
)

// namePatterns holds each component whose name users cannot choose.
var namePatterns = map[component]string{
	statefulSet:        "{name}-varnish",
	cacheService:       "{name}",
	noCacheService:     "{name}-no-cache",
	headlessService:    "{name}-headless-service",
	purgeService:       "{name}-purge",
	vclBackup:          "{name}-varnish-vcl-backup",
	purgeSecret:        "{name}-varnish-purge",
	disruptionBudget:   "{name}-varnish-pdb",
	serviceAccount:     "{name}-varnish-serviceaccount",
	role:               "{name}-varnish-role",
	roleBinding:        "{name}-varnish-rolebinding",
	extraRole:          "{name}-varnish-role-{namespace}",
	extraRoleBinding:   "{name}-varnish-rolebinding-{namespace}",
	clusterRole:        "{name}-varnish-clusterrole-{namespace}",
	clusterRoleBinding: "{name}-varnish-clusterrolebinding-{namespace}",
	serviceMonitor:     "{name}-prometheus-servicemonitor",
	grafanaDashboard:   "{name}-grafana-dashboard",
}

const (
	// These two stand in for an owner reference on objects outside the cluster's namespace.
	annotationOwnerName      = "varnish-cluster-name"
	annotationOwnerNamespace = "varnish-cluster-namespace"
)

func componentOf(obj metav1.Object) component {
	return component(obj.GetLabels()[v1alpha1.LabelComponent])
}

func (c component) nameFor(cluster cache.ObjectName) string {
	return strings.Replace(strings.Replace(namePatterns[c], "{name}", cluster.Name, 1), "{namespace}", cluster.Namespace, 1)
}

func (c component) name(vc *v1alpha1.VarnishCluster) string {
	return c.nameFor(cache.MetaObjectToName(vc))
}

// selector returns the three labels that the operator sets.
func (c component) selector(vc *v1alpha1.VarnishCluster) map[string]string {
	labels := vc.PodLabels()
	labels[v1alpha1.LabelComponent] = string(c)
	return labels
}

// meta returns the metadata of a child in the cluster's namespace.
func (c component) meta(vc *v1alpha1.VarnishCluster) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: c.name(vc), Namespace: vc.Namespace, Labels: merged(inheritedLabels(vc, true), c.selector(vc)),
		OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(vc, v1alpha1.VarnishClusterKind)},
	}
}

// ownerlessMeta returns the metadata of a child that we delete in place of the garbage collector.
func (c component) ownerlessMeta(vc *v1alpha1.VarnishCluster, namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: c.name(vc), Namespace: namespace, Labels: merged(inheritedLabels(vc, false), c.selector(vc)),
		Annotations: merged(argoCDIgnores, map[string]string{annotationOwnerName: vc.Name, annotationOwnerNamespace: vc.Namespace}),
	}
}

// metaIn returns the metadata of a child in any namespace, or in none.
func (c component) metaIn(vc *v1alpha1.VarnishCluster, namespace string) metav1.ObjectMeta {
	if namespace == vc.Namespace {
		return c.meta(vc)
	}
	return c.ownerlessMeta(vc, namespace)
}

// labelledOwner names the cluster that an object's label, and annotation if any, point to.
func labelledOwner(obj metav1.Object) cache.ObjectName {
	return cache.NewObjectName(cmp.Or(obj.GetAnnotations()[annotationOwnerNamespace], obj.GetNamespace()), obj.GetLabels()[v1alpha1.LabelOwner])
}
