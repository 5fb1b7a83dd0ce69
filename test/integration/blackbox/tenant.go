package blackbox

import (
	"cmp"
	"context"
	"encoding/json"
	"strings"
	"testing"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/zonewise/zonewise/test/framework"
)

// apiVersions lists the kinds outside the core group.
var apiVersions = map[string]string{
	"VarnishCluster":           "caching.ibm.com/v1alpha1",
	"CouchbaseCluster":         "couchbase.zonewise.io/v1alpha1",
	"VerticalPodAutoscaler":    "autoscaling.k8s.io/v1",
	"ServiceMonitor":           "monitoring.coreos.com/v1",
	"CustomResourceDefinition": "apiextensions.k8s.io/v1",
	"Deployment":               "apps/v1",
	"StatefulSet":              "apps/v1",
	"ControllerRevision":       "apps/v1",
	"PodDisruptionBudget":      "policy/v1",
	"Role":                     "rbac.authorization.k8s.io/v1",
	"RoleBinding":              "rbac.authorization.k8s.io/v1",
	"ClusterRole":              "rbac.authorization.k8s.io/v1",
	"ClusterRoleBinding":       "rbac.authorization.k8s.io/v1",
}

var clusterScoped = map[string]bool{"ClusterRole": true, "ClusterRoleBinding": true, "CustomResourceDefinition": true, "PersistentVolume": true}

// Object is untyped, since these tests store what the typed clients cannot decode.
type Object = unstructured.Unstructured

// Tenant is a fixture whose methods take objects of any kind, named as in "Service/web".
type Tenant struct {
	*framework.Fixture
	client dynamic.Interface
}

// NewTenant creates a namespace, whose clusters and workloads are deleted when the test ends.
func NewTenant(t *testing.T, c *framework.Cluster) Tenant {
	n := Tenant{Fixture: c.NewFixture(t), client: dynamic.NewForConfigOrDie(c.Config)}
	t.Cleanup(func() {
		for _, kind := range []string{"VarnishCluster", "CouchbaseCluster", "Deployment", "VerticalPodAutoscaler"} {
			framework.Check(t, n.Client(kind).DeleteCollection(context.Background(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		}
	})
	return n
}

// In returns the tenant for use in a subtest.
func (n Tenant) In(t *testing.T) Tenant {
	n.Fixture = n.For(t)
	return n
}

func groupVersionKind(kind string) schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(cmp.Or(apiVersions[kind], "v1"), kind)
}

// Client returns the client of a kind.
func (n Tenant) Client(kind string) dynamic.ResourceInterface {
	resource, _ := meta.UnsafeGuessKindToResource(groupVersionKind(kind))
	if clusterScoped[kind] {
		return n.client.Resource(resource)
	}
	return n.client.Resource(resource).Namespace(n.Namespace)
}

// Parse reads a manifest that needs no apiVersion, and lays merge patches over it. All are YAML.
func (n Tenant) Parse(manifest string, patches ...string) *Object {
	n.Helper()
	text := n.toJSON(manifest)
	for _, patch := range patches {
		text = framework.Must(jsonpatch.MergePatch(text, n.toJSON(patch)))(n)
	}
	obj := &Object{}
	framework.Check(n, obj.UnmarshalJSON(text))
	obj.SetGroupVersionKind(groupVersionKind(obj.GetKind()))
	return obj
}

func (n Tenant) toJSON(text string) []byte {
	n.Helper()
	return framework.Must(yaml.YAMLToJSON([]byte(text)))(n)
}

// Create creates what Parse returns.
func (n Tenant) Create(manifest string, patches ...string) *Object {
	n.Helper()
	obj := n.Parse(manifest, patches...)
	return framework.Must(n.Client(obj.GetKind()).Create(n.Context(), obj, metav1.CreateOptions{}))(n)
}

// TryGet reads an object that may be missing.
func (n Tenant) TryGet(ref string) (*Object, error) {
	kind, name, _ := strings.Cut(ref, "/")
	return n.Client(kind).Get(n.Context(), name, metav1.GetOptions{})
}

// Get reads an object.
func (n Tenant) Get(ref string) *Object {
	n.Helper()
	return framework.Must(n.TryGet(ref))(n)
}

// List returns all objects of the kinds, in the order of the kinds.
func (n Tenant) List(kinds ...string) []*Object {
	n.Helper()
	var objects []*Object
	for _, kind := range kinds {
		list := framework.Must(n.Client(kind).List(n.Context(), metav1.ListOptions{}))(n)
		for i := range list.Items {
			objects = append(objects, &list.Items[i])
		}
	}
	return objects
}

// TryPatch sends a merge patch, written in YAML, that may be refused.
func (n Tenant) TryPatch(ref, patch string, subresource ...string) error {
	n.Helper()
	kind, name, _ := strings.Cut(ref, "/")
	_, err := n.Client(kind).Patch(n.Context(), name, types.MergePatchType, n.toJSON(patch), metav1.PatchOptions{}, subresource...)
	return err
}

// Patch sends a merge patch, written in YAML.
func (n Tenant) Patch(ref, patch string, subresource ...string) {
	n.Helper()
	framework.Check(n, n.TryPatch(ref, patch, subresource...))
}

// Delete deletes an object, and waits until it is gone.
func (n Tenant) Delete(ref string, propagation metav1.DeletionPropagation) {
	n.Helper()
	kind, name, _ := strings.Cut(ref, "/")
	framework.Check(n, n.Client(kind).Delete(n.Context(), name, metav1.DeleteOptions{PropagationPolicy: &propagation}))
	n.AwaitGone(ref)
}

// Ref returns the name by which a Tenant knows an object.
func Ref(obj *Object) string { return obj.GetKind() + "/" + obj.GetName() }

// Field returns the JSON at a path such as "spec.replicas", which is null if there is none.
func Field(obj *Object, path string) string {
	value, _, _ := unstructured.NestedFieldNoCopy(obj.Object, strings.Split(path, ".")...)
	text, _ := json.Marshal(value) // it was JSON before
	return string(text)
}
