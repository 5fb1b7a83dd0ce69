package framework

import (
	"cmp"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"
)

// groupPaths holds the resources outside the core group that Create, Patch and Delete know.
var groupPaths = map[string]string{
	"deployments": "/apis/apps/v1", "statefulsets": "/apis/apps/v1", "daemonsets": "/apis/apps/v1",
	"horizontalpodautoscalers": "/apis/autoscaling/v2", "vpas": "/apis/autoscaling.k8s.io/v1",
	"varnishclusters": "/apis/caching.ibm.com/v1alpha1", "couchbaseclusters": "/apis/couchbase.zonewise.io/v1alpha1",
}

// path turns "deployments/web" into a URL in the fixture's namespace. One that starts with a slash stays.
func (f *Fixture) path(object string) string {
	resource, _, _ := strings.Cut(object, "/")
	if resource == "" {
		return object
	}
	if resource == "vpas" {
		object = "verticalpodautoscalers" + object[len(resource):]
	}
	return cmp.Or(groupPaths[resource], "/api/v1") + "/namespaces/" + f.Namespace + "/" + object
}

// Create posts YAML to a resource such as "services". Like Patch and Delete, it is many times quicker than kubectl.
func (f *Fixture) Create(resource, manifest string) {
	f.Helper()
	request := f.Kube.Discovery().RESTClient().Post().AbsPath(f.path(resource)).SetHeader("Content-Type", "application/yaml")
	Check(f, request.Body([]byte(manifest)).Do(f.Context()).Error())
}

// Patch sends a merge patch, in YAML or JSON, to an object such as "deployments/web" or "/api/v1/nodes/a".
func (f *Fixture) Patch(object, patch string) {
	f.Helper()
	body := Must(yaml.YAMLToJSON([]byte(patch)))(f)
	Check(f, f.Kube.Discovery().RESTClient().Patch(types.MergePatchType).AbsPath(f.path(object)).Body(body).Do(f.Context()).Error())
}

// Annotate sets an annotation, or removes it if value is empty.
func (f *Fixture) Annotate(object, key, value string) {
	f.Helper()
	quoted := "null"
	if value != "" {
		quoted = fmt.Sprintf("%q", value)
	}
	f.Patch(object, fmt.Sprintf("metadata: {annotations: {%s: %s}}", key, quoted))
}

// Delete deletes an object, and does not wait for it to go.
func (f *Fixture) Delete(object string) {
	f.Helper()
	Check(f, f.Kube.Discovery().RESTClient().Delete().AbsPath(f.path(object)).Do(f.Context()).Error())
}

// Pods lists the pods that match a label selector.
func (f *Fixture) Pods(selector string) []corev1.Pod {
	f.Helper()
	return Must(f.Kube.CoreV1().Pods(f.Namespace).List(f.Context(), metav1.ListOptions{LabelSelector: selector}))(f).Items
}

// Pod reads one pod.
func (f *Fixture) Pod(name string) *corev1.Pod {
	f.Helper()
	return Must(f.Kube.CoreV1().Pods(f.Namespace).Get(f.Context(), name, metav1.GetOptions{}))(f)
}

// Events lists the namespace's Events.
func (f *Fixture) Events() []corev1.Event {
	f.Helper()
	return Must(f.Kube.CoreV1().Events(f.Namespace).List(f.Context(), metav1.ListOptions{}))(f).Items
}

// AwaitWarning waits for a Warning Event on an object, given as Kind/name.
func (f *Fixture) AwaitWarning(object, reason, text string) {
	f.Helper()
	Eventually(f, func() error {
		var seen []string
		for _, e := range f.Events() {
			about := e.InvolvedObject
			if about.Kind+"/"+about.Name == object && about.UID != "" && e.Type == corev1.EventTypeWarning && e.Reason == reason && strings.Contains(e.Message, text) {
				return nil
			}
			seen = append(seen, e.Reason+": "+e.Message)
		}
		return fmt.Errorf("no %s on %s says %q among %q", reason, object, text, seen)
	})
}
