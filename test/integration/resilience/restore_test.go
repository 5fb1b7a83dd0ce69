package resilience

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/blackbox"
)

// restorable is a cluster with everything that a restore could lose.
type restorable struct {
	kind, ref, extras string
	// dataKind holds the cluster's data, at dataPath.
	dataKind, dataPath string
	// grow adds a pod, and pods is their number after it.
	grow string
	pods int
	// identity is a part of the status that must come back as it was.
	identity string
}

var restorables = []restorable{
	{
		kind: "VarnishCluster", ref: web,
		extras:   "spec: {purge: {enabled: true}, podDisruptionBudget: {maxUnavailable: 1}, updateStrategy: {type: RollingUpdate}}",
		dataKind: "ConfigMap", dataPath: "data", grow: "spec: {replicas: 3}", pods: 3, identity: "status.varnishArgs",
	},
	{
		kind: "CouchbaseCluster", ref: db, extras: "spec: {deletionPolicy: Delete}",
		dataKind: "PersistentVolumeClaim", dataPath: "spec.volumeName", pods: 4, identity: "status.clusterId",
		grow: "spec: {servers: [{name: data, size: 4, services: [data], volumeMounts: {default: disk}}]}",
	},
}

// original is a cluster as it was before it was deleted.
type original struct {
	restorable
	cluster *blackbox.Object
	data    []blackbox.Snapshot
	// owned are the objects that referred to the cluster as their owner.
	owned []string
}

func (r restorable) create(n blackbox.Tenant) original {
	n.Helper()
	n.Create(manifests[r.ref], r.extras)
	n.Await(r.ref, blackbox.Ready)
	if r.ref == web {
		n.Patch("ConfigMap/web-vcl", "data: {ours.vcl: '# written by the user'}")
		n.Await("VerticalPodAutoscaler/web-varnish-statefulset")
		n.Await("ConfigMap/web-varnish-vcl-backup")
		n.Await(web, func(vc *blackbox.Object) error {
			if inventory, _ := controller.InventoryOf(vc); inventory.DefaultVCL != "" {
				return errors.New("its inventory has not heard of the edit")
			}
			return nil
		})
	}
	o := original{restorable: r, cluster: n.Await(r.ref, blackbox.Ready, blackbox.HasInventory)}
	o.data = []blackbox.Snapshot{n.Snapshot("data", "Secret"), n.Snapshot(r.dataPath, r.dataKind)}
	for _, obj := range n.List(veleroOrder...) {
		if blackbox.OwnedBy(o.cluster)(obj) == nil {
			o.owned = append(o.owned, blackbox.Ref(obj))
		}
	}
	return o
}

// awaitBack waits until the cluster is ready and owns its objects again, and checks its data.
func (o original) awaitBack(n blackbox.Tenant) {
	n.Helper()
	cluster := n.Await(o.ref, blackbox.Ready, blackbox.Has(o.identity, blackbox.Field(o.cluster, o.identity)))
	for _, ref := range o.owned {
		n.Await(ref, blackbox.OwnedBy(cluster))
	}
	n.ExpectUnchanged(o.data...)
}

// expectGrows shows that the cluster works: a pod is added, and all are behind its Services and its budget.
func (o original) expectGrows(n blackbox.Tenant) {
	n.Helper()
	n.Patch(o.ref, o.grow)
	cluster := n.Await(o.ref, blackbox.Ready)
	selectors := map[string]labels.Selector{}
	for _, service := range framework.Must(c.Kube.CoreV1().Services(n.Namespace).List(n.Context(), metav1.ListOptions{}))(n).Items {
		if service.Name != "web-no-cache" {
			selectors["Service "+service.Name] = labels.SelectorFromSet(service.Spec.Selector)
		}
	}
	for _, budget := range framework.Must(c.Kube.PolicyV1().PodDisruptionBudgets(n.Namespace).List(n.Context(), metav1.ListOptions{}))(n).Items {
		selectors["budget "+budget.Name] = framework.Must(metav1.LabelSelectorAsSelector(budget.Spec.Selector))(n)
	}
	if o.ref == web {
		selectors["the scale subresource"] = framework.Must(labels.Parse(strings.Trim(blackbox.Field(cluster, "status.varnishPodsSelector"), `"`)))(n)
		framework.Eventually(n, func() error {
			if vpas := n.List("VerticalPodAutoscaler"); len(vpas) != 1 || len(vpas[0].GetOwnerReferences()) == 0 {
				return fmt.Errorf("want one VPA, with an owner, have %v", vpas)
			}
			return nil
		})
	} else if violations := world.Site("db." + n.Namespace + ".svc").Violations(); len(violations) > 0 {
		n.Errorf("the simulator saw violations: %q", violations)
	}
	for name, selector := range selectors {
		if got := len(podsMatching(n, selector)); got != o.pods {
			n.Errorf("%s selects %d pods with %s, want %d", name, got, selector, o.pods)
		}
	}
}

func podsMatching(n blackbox.Tenant, selector labels.Selector) []*blackbox.Object {
	return slices.DeleteFunc(n.List("Pod"), func(pod *blackbox.Object) bool { return !selector.Matches(labels.Set(pod.GetLabels())) })
}

func TestRestoredClusterComesBack(t *testing.T) {
	t.Parallel()
	orders := map[string]func(blackbox.Tenant, restorable, backup){
		"as Velero orders it": func(n blackbox.Tenant, _ restorable, b backup) { b.restore(n, veleroOrder...) },
		"owner last": func(n blackbox.Tenant, r restorable, b backup) {
			b.restore(n, slices.DeleteFunc(slices.Clone(veleroOrder), func(kind string) bool { return kind == r.kind })...)
			b.restore(n, r.kind)
		},
		"owner first": func(n blackbox.Tenant, r restorable, b backup) {
			b.restore(n, r.kind)
			awaitWaitingForRestore(n, r)
			b.restore(n, veleroOrder...)
		},
		"pods first and Secrets last": func(n blackbox.Tenant, r restorable, b backup) {
			b.restore(n, "StatefulSet", "Pod", "Service", r.kind)
			awaitWaitingForRestore(n, r)
			b.restore(n, slices.DeleteFunc(slices.Clone(veleroOrder), func(kind string) bool { return kind == "Secret" })...)
			b.restore(n, "Secret")
		},
	}
	for _, r := range restorables {
		for name, restore := range orders {
			t.Run(r.kind+"/"+name, func(t *testing.T) {
				n := parallelTenant(t)
				o := r.create(n)
				b := backUp(n)
				b.destroy(n, r.ref)
				restore(n, r, b)
				o.awaitBack(n)
				o.expectGrows(n)
			})
		}
	}
}

// awaitWaitingForRestore also checks that nothing stands in for what is on its way: Velero would skip the real one.
func awaitWaitingForRestore(n blackbox.Tenant, r restorable) {
	n.Helper()
	n.Await(r.ref, blackbox.Condition("Ready", metav1.ConditionFalse, "WaitingForRestore", ""))
	for _, obj := range n.List(r.dataKind, "Secret") {
		if obj.GetName() != "kube-root-ca.crt" {
			n.Errorf("the operator made a stand-in for %s", blackbox.Ref(obj))
		}
	}
}

func TestReplacedVarnishClusterKeepsItsVCL(t *testing.T) {
	t.Parallel()
	for _, from := range []string{"its manifest", "an export"} {
		t.Run(from, func(t *testing.T) {
			n := parallelTenant(t)
			o := restorables[0].create(n)
			vcl, replacement := n.Snapshot("data", "ConfigMap"), o.cluster
			if from == "its manifest" {
				replacement = n.Parse(manifests[web], o.extras)
			}
			framework.Must(n.TryKubectl(string(framework.Must(replacement.MarshalJSON())(t)), "replace", "--force", "-f-"))(t)
			n.Await("ConfigMap/web-vcl", blackbox.OwnedBy(n.Await(web, blackbox.Ready)))
			n.ExpectUnchanged(vcl)

			n.Delete(web, metav1.DeletePropagationBackground)
			n.AwaitGone("ConfigMap/web-vcl")
			n.AwaitGone("ConfigMap/web-varnish-vcl-backup")
		})
	}
}

func TestOrphansThatAreNoLongerWantedGo(t *testing.T) {
	n := parallelTenant(t)
	restorables[0].create(n)
	n.Delete(web, metav1.DeletePropagationOrphan)
	unwanted := []string{"PodDisruptionBudget/web-varnish-pdb", "Service/web-purge", "Secret/web-varnish-purge"}
	for _, ref := range unwanted {
		n.Await(ref)
	}
	n.Create(manifests[web])
	for _, ref := range unwanted {
		n.AwaitGone(ref)
	}
}

func TestOrphansAreAdopted(t *testing.T) {
	t.Parallel()
	for _, r := range restorables {
		t.Run(r.kind, func(t *testing.T) {
			n := parallelTenant(t)
			o := r.create(n)
			objects := n.Snapshot("metadata.uid", "Pod", "Service", "Secret", "PodDisruptionBudget", r.dataKind)
			n.Delete(r.ref, metav1.DeletePropagationOrphan)
			n.Create(manifests[r.ref], r.extras)
			o.awaitBack(n)
			if r.ref == web {
				// A changed template would replace the pods, but only after this check.
				n.Await("StatefulSet/web-varnish", blackbox.Observed, blackbox.Has("status.updatedReplicas", "2"))
			}
			n.ExpectUnchanged(objects)
			o.expectGrows(n)
		})
	}
}

func TestRestoreLeavesOthersObjectsAlone(t *testing.T) {
	t.Parallel()
	for _, r := range restorables {
		for _, how := range []string{"no labels of ours", "another controller"} {
			t.Run(r.kind+"/"+how, func(t *testing.T) {
				n := parallelTenant(t)
				o := r.create(n)
				n.Delete(r.ref, metav1.DeletePropagationOrphan)
				service, patch := "Service/"+o.cluster.GetName(), "metadata: {labels: null, annotations: null}"
				if how == "another controller" {
					other := n.Create("{kind: ConfigMap, metadata: {name: other}}")
					patch = fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: other, uid: %q, controller: true}]}", other.GetUID())
				}
				n.Patch(service, patch)
				theirs := n.Get(service)

				cluster := n.Create(manifests[r.ref], r.extras)
				n.Await(blackbox.Ref(n.List("PodDisruptionBudget")[0]), blackbox.OwnedBy(cluster))
				clash := blackbox.Condition("Reconciled", metav1.ConditionFalse, "NameClash", "Service")
				if r.ref == db {
					clash = blackbox.Condition("Stalled", metav1.ConditionTrue, "NameTaken", "Service")
				}
				n.Await(r.ref, clash)
				if now := n.Get(service); now.GetResourceVersion() != theirs.GetResourceVersion() {
					t.Errorf("the operator changed someone else's Service from\n%v to\n%v", theirs, now)
				}
			})
		}
	}
}

func TestAdoptedSecretKeepsItsOtherOwners(t *testing.T) {
	t.Parallel()
	for _, r := range restorables {
		t.Run(r.kind, func(t *testing.T) {
			n := parallelTenant(t)
			cluster := n.Create(manifests[r.ref], r.extras)
			n.Await(r.ref, blackbox.Ready)
			other := n.Create("{kind: ConfigMap, metadata: {name: other}}")
			values := n.Snapshot("data", "Secret")
			for _, secret := range n.List("Secret") {
				n.Patch(blackbox.Ref(secret), fmt.Sprintf("metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: other, uid: %q}]}", other.GetUID()))
				framework.Check(t, blackbox.OwnedBy(other)(n.Await(blackbox.Ref(secret), blackbox.OwnedBy(cluster))))
			}
			n.ExpectUnchanged(values)
		})
	}
}
