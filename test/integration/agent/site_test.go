package agent_test

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

const (
	clusterName = "cache"
	entrypoint  = "entrypoint.vcl"
)

// site is one VarnishCluster in a namespace of its own, with no more rights than its pods get.
type site struct {
	*Fixture
	vc         *v1alpha1.VarnishCluster
	kubeconfig string
	varnishes  int
}

// newSite takes the default VCL if files is nil.
func newSite(t *testing.T, files map[string]string) *site {
	t.Parallel()
	s := &site{Fixture: c.NewFixture(t)}
	if files == nil {
		files = vcl.Defaults(entrypoint)
	}
	s.addConfigMap("vcl", files)
	s.vc = Must(c.Zonewise.VarnishV1alpha1().VarnishClusters(s.Namespace).Create(t.Context(), &v1alpha1.VarnishCluster{
		ObjectMeta: metav1.ObjectMeta{Name: clusterName},
		Spec: v1alpha1.VarnishClusterSpec{
			VCL:     v1alpha1.VCL{ConfigMapName: "vcl", EntrypointFileName: entrypoint},
			Backend: v1alpha1.Backend{Selector: map[string]string{"app": "web"}, Port: new(intstr.FromString("http"))},
			Service: v1alpha1.Service{Port: 80},
		},
	}, metav1.CreateOptions{}))(t)
	Must(c.Kube.CoreV1().ServiceAccounts(s.Namespace).Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "agent"}}, metav1.CreateOptions{}))(t)
	s.grant(s.Namespace, readPods, readNamed("", "configmaps", "vcl"), readNamed(v1alpha1.SchemeGroupVersion.Group, "varnishclusters", clusterName),
		rbacv1.PolicyRule{Verbs: []string{"patch"}, APIGroups: []string{""}, Resources: []string{"pods"}, ResourceNames: []string{varnishName(0), varnishName(1), varnishName(2)}},
		rbacv1.PolicyRule{Verbs: []string{"create", "patch"}, APIGroups: []string{""}, Resources: []string{"events"}})
	s.kubeconfig = Must(c.KubeconfigFor(t.Context(), s.Namespace, "agent"))(t)
	return s
}

func varnishName(i int) string { return fmt.Sprintf("%s-varnish-%d", clusterName, i) }

var readPods = readNamed("", "pods")

func readNamed(group, resource string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{"list", "watch"}, APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names}
}

func (s *site) grant(namespace string, rules ...rbacv1.PolicyRule) {
	role := Must(c.Kube.RbacV1().Roles(namespace).Create(s.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{GenerateName: "agent-"}, Rules: rules}, metav1.CreateOptions{}))(s)
	Must(c.Kube.RbacV1().RoleBindings(namespace).Create(s.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name}, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: role.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: s.Namespace, Name: "agent"}},
	}, metav1.CreateOptions{}))(s)
}

func (s *site) addConfigMap(name string, files map[string]string) {
	Must(c.Kube.CoreV1().ConfigMaps(s.Namespace).Create(s.Context(), &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: files}, metav1.CreateOptions{}))(s)
}

// editVCL returns the ConfigMap's new resourceVersion.
func (s *site) editVCL(edit func(*corev1.ConfigMap)) string {
	configMaps := c.Kube.CoreV1().ConfigMaps(s.Namespace)
	configMap := Must(configMaps.Get(s.Context(), "vcl", metav1.GetOptions{}))(s)
	edit(configMap)
	return Must(configMaps.Update(s.Context(), configMap, metav1.UpdateOptions{}))(s).ResourceVersion
}

func (s *site) setVCL(files map[string]string) string {
	return s.editVCL(func(configMap *corev1.ConfigMap) { configMap.Data = files })
}

// appendVCL adds text to the entrypoint.
func (s *site) appendVCL(text string) string {
	return s.editVCL(func(configMap *corev1.ConfigMap) { configMap.Data[entrypoint] += text })
}

func (s *site) patchSpec(spec string) { s.Patch("varnishclusters/"+clusterName, `{"spec":`+spec+`}`) }

func (s *site) labelNode(node, key, value string) {
	s.Patch("/api/v1/nodes/"+node, fmt.Sprintf("metadata: {labels: {%s: %q}}", key, value))
}

// podSpec describes a backend. All is optional but the name. Port -1 picks a free one.
type podSpec struct {
	name, namespace, node, ip, app string
	port                           int
	starting                       bool
}

// backend is a pod and the server at its address, which answers with the pod's name.
type backend struct {
	*rig.Backend
	t              *testing.T
	namespace, pod string
}

func (s *site) addBackend(spec podSpec) *backend {
	s.Helper()
	answer := strings.TrimPrefix(spec.namespace+"/"+spec.name, "/")
	server := Must(rig.Serve(answer, cmp.Or(spec.ip, network.IP()), max(0, cmp.Or(spec.port, 8080))))(s)
	s.Cleanup(server.Kill)
	b := &backend{Backend: server, t: s.T, namespace: cmp.Or(spec.namespace, s.Namespace), pod: spec.name}
	s.createPod(b.namespace, spec.name, cmp.Or(spec.node, "a"), map[string]string{"app": cmp.Or(spec.app, "web")},
		corev1.Container{Name: "proxy", Image: "proxy", Ports: []corev1.ContainerPort{{ContainerPort: 15090}}},
		corev1.Container{Name: "app", Image: "app", Ports: []corev1.ContainerPort{{Name: "http", ContainerPort: int32(server.Port)}}})
	b.setReady(!spec.starting)
	return b
}

// addBackends adds ready backends on the nodes that their names start with.
func (s *site) addBackends(names ...string) []*backend {
	added := make([]*backend, len(names))
	for i, name := range names {
		added[i] = s.addBackend(podSpec{name: name, node: name[:1]})
	}
	return added
}

func (s *site) createPod(namespace, name, node string, labels map[string]string, containers ...corev1.Container) {
	s.Helper()
	Must(c.Kube.CoreV1().Pods(namespace).Create(s.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: corev1.PodSpec{NodeName: node, Containers: containers},
	}, metav1.CreateOptions{}))(s)
}

func (b *backend) setReady(ready bool) {
	b.t.Helper()
	Check(b.t, rig.SetStatus(b.t.Context(), c, b.namespace, b.pod, b.IP, ready))
}

// terminate leaves the pod terminating, as no kubelet finishes the job.
func (b *backend) terminate() {
	Check(b.t, c.Kube.CoreV1().Pods(b.namespace).Delete(b.t.Context(), b.pod, metav1.DeleteOptions{}))
}

func (b *backend) remove() {
	b.Kill()
	Check(b.t, c.Kube.CoreV1().Pods(b.namespace).Delete(b.t.Context(), b.pod, *metav1.NewDeleteOptions(0)))
}
