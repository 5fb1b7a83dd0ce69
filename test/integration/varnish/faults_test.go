package varnish

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/faults"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

func restartWritesNothing(r *rig) {
	r.start("zonewise:1")
	r.Kubectl("run", "backend", "--image=x", "--port=8081", "--labels=app=nginx")
	r.create(func(spec *v1alpha1.VarnishClusterSpec) {
		withEverything(spec)
		spec.Service.Type, spec.Backend.Port = "NodePort", nil
	})
	r.settle()
	pods := r.podUIDs()
	r.ExpectNoWrites(func() { r.start("zonewise:1") })

	// What is added behind its back is still noticed, and an upgrade restarts no pod.
	r.Stop()
	r.Kubectl("patch", "svc/web", "--type=json", "-p", `[{"op":"add","path":"/spec/ports/-","value":{"name":"extra","port":1}}]`)
	r.start("zonewise:2")
	r.AwaitField("svc/web", "{.spec.ports[*].name}", "varnish metrics ctrl-metrics")
	r.awaitReason(v1alpha1.ConditionPodsUpdated, "AwaitingPodDeletion")
	if now := r.podUIDs(); now != pods {
		r.Errorf("an upgrade changed the pods from %s to %s", pods, now)
	}
}

func delaySurvivesRestarts(r *rig) {
	r.start("zonewise:1")
	r.create(withStrategy(v1alpha1.DelayedRollingUpdate, 3600))
	r.setImage("varnish:2")
	r.awaitImages("varnish:1", "varnish:1", "varnish:2")
	r.start("zonewise:1")
	r.AwaitIdle()
	r.awaitImages("varnish:1", "varnish:1", "varnish:2")
	r.awaitReason(v1alpha1.ConditionPodsUpdated, "RollingOut", "web-varnish-1 restarts at")
}

// writesUsersFields reports whether the operator has set more of a cluster than its status and its own annotation.
func writesUsersFields(entry metav1.ManagedFieldsEntry) bool {
	fields := strings.Replace(string(entry.FieldsV1.GetRawBytes()), `".":{},`, "", 1)
	return entry.Manager == controller.FieldManager && entry.Subresource == "" &&
		fields != `{"f:metadata":{"f:annotations":{"f:`+controller.InventoryAnnotation+`":{}}}}`
}

// guard checks after every write that the operator left the user's things alone, and
// restarted a pod only if the strategy allows it and no other pod is down.
func (r *rig) guard() {
	r.Faults.OnWrite(func(call faults.Call) {
		switch {
		case call.Name == "bystander":
			r.Errorf("%v writes to what is the user's", call)
		case call.Resource == "varnishclusters":
			vc, err := r.Zonewise.VarnishV1alpha1().VarnishClusters(r.Namespace).Get(r.Context(), call.Name, metav1.GetOptions{})
			if err == nil && slices.ContainsFunc(vc.ManagedFields, writesUsersFields) {
				r.Errorf("%v writes to what is the user's", call)
			}
		case call.Verb == "delete" && (call.Resource == "statefulsets" || call.Name == "vcl" || call.Name == "web-varnish-secret"):
			r.Errorf("%v destroys what cannot be made again", call)
		case call.Verb == "delete" && call.Resource == "pods":
			vc, err := r.Zonewise.VarnishV1alpha1().VarnishClusters(r.Namespace).Get(r.Context(), "web", metav1.GetOptions{})
			if err != nil || vc.Spec.UpdateStrategy.Type != v1alpha1.DelayedRollingUpdate {
				r.Errorf("%v goes against the strategy (%v)", call, err)
				return
			}
			pods, err := r.Kube.CoreV1().Pods(r.Namespace).List(r.Context(), metav1.ListOptions{LabelSelector: "varnish-owner=web"})
			up := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.Name == call.Name || !kubelet.IsReady(&pod) })
			if err != nil || len(up) < int(*vc.Spec.Replicas)-1 {
				r.Errorf("%v takes a second pod down (%v)", call, err)
			}
		}
	})
}

// crashesAfterEachWrite takes a cluster through its life, once undisturbed, and once with an
// operator that crashes after every k-th write, so that with k = 1 it crashes after each.
func crashesAfterEachWrite(r *rig) {
	elsewhere := r.cluster.Namespace(r)
	r.Kubectl("create", "configmap", "bystander")
	r.Kubectl("label", "configmap", "bystander", "varnish-owner=other", "varnish-component=grafana-dashboard")
	life := []func(){
		func() {
			r.submit("web", func(spec *v1alpha1.VarnishClusterSpec) {
				withEverything(spec)
				spec.Backend.Namespaces = []string{elsewhere}
				spec.UpdateStrategy = v1alpha1.UpdateStrategy{Type: v1alpha1.DelayedRollingUpdate, DelayedRollingUpdate: &v1alpha1.Delay{DelaySeconds: 1}}
			})
		},
		func() { r.patch(`{"spec":{"replicas":2}}`) },
		func() { r.setImage("varnish:2") },
		func() { r.patch(`{"spec":{"replicas":1,"purge":null}}`) },
	}
	r.start("zonewise:1")
	var want []map[string]string
	for _, step := range life {
		step()
		want = append(want, r.settle())
	}
	r.reset()

	last := 1
	if faults.SoakTime(r) > 0 {
		last = 8
	}
	for k := 1; k <= last; k++ {
		r.guard()
		stop := r.keepCrashing(k)
		for i, step := range life {
			step()
			r.settle()
			r.awaitState(want[i])
		}
		r.Kubectl("delete", "vc/web")
		r.awaitState(map[string]string{})
		if crashes := stop(); crashes < 20/k {
			r.Errorf("the operator crashed only %d times", crashes)
		}
	}
}

// keepCrashing replaces the operator after every k writes. Stop returns how often it did.
func (r *rig) keepCrashing(k int) (stop func() int) {
	stopping, count := make(chan struct{}), make(chan int, 1)
	crashed := r.Faults.CrashAfter(k)
	go func() {
		crashes := 0
		defer func() { count <- crashes }()
		for ; ; crashes++ {
			select {
			case <-stopping:
				return
			case <-crashed:
			}
			r.Kill()
			r.Faults.Heal()
			crashed = r.Faults.CrashAfter(k)
			r.Start(newLoop("zonewise:1"))
		}
	}()
	stop = sync.OnceValue(func() int {
		close(stopping)
		return <-count
	})
	r.Cleanup(func() { stop() })
	return stop
}

// staleCachesDoNoHarm holds back each informer in turn while the cluster is edited, and then
// deleted and created again under its name.
func staleCachesDoNoHarm(r *rig) {
	r.start("zonewise:1")
	r.create(withEverything)
	want := r.settle()
	held := append(dependentResources(), "varnishclusters", "pods")
	if faults.SoakTime(r) == 0 {
		held = []string{"varnishclusters", "clusterroles", "statefulsets"}
	}
	for _, resource := range held {
		r.guard()
		release := r.Faults.Hold(resource)
		r.patch(`{"spec":{"replicas":2,"purge":null}}`)
		before := r.Syncs()
		r.Kubectl("delete", "vc/web")
		r.submit("web", withEverything)
		if resource == "varnishclusters" {
			r.AwaitCount("syncs", r.Syncs, before+2) // the garbage collector's deletes wake the operator
		} else {
			r.AwaitSync()
		}
		release()
		r.settle()
		r.awaitState(want)
	}

	// A strategy that was taken back must not restart a pod, though the operator has not heard yet.
	r.patch(`{"spec":{"replicas":2,"updateStrategy":{"type":"DelayedRollingUpdate","delayedRollingUpdate":{"delaySeconds":1}}}}`)
	r.settle()
	pods := r.podUIDs()
	release := r.Faults.Hold("varnishclusters")
	r.patch(`{"spec":{"updateStrategy":null}}`)
	checks := r.ownerChecks()
	r.Kubectl("rollout", "restart", "sts/web-varnish")
	r.AwaitCount("checks of the cluster", r.ownerChecks, checks+1)
	r.SyncThrough("services/web")
	release()
	r.awaitReason(v1alpha1.ConditionPodsUpdated, "AwaitingPodDeletion")
	if now := r.podUIDs(); now != pods {
		r.Errorf("pods changed from %s to %s", pods, now)
	}
}

// orphansSurviveAStaleCache holds that nothing is taken back for a cluster that is gone, which
// would hand it to the garbage collector.
func orphansSurviveAStaleCache(r *rig) {
	r.start("zonewise:1")
	r.create(withEverything)
	r.settle()
	const kinds = "sts,services,configmaps,secrets,serviceaccounts,roles,rolebindings,pdb"
	uids := func() string {
		return r.Kubectl("get", kinds, "-l", "varnish-owner=web", "-o", "jsonpath={.items[*].metadata.uid}")
	}
	before := uids()

	release := r.Faults.Hold("varnishclusters")
	checks := r.ownerChecks()
	r.Kubectl("delete", "vc/web", "--cascade=orphan")
	r.AwaitCount("checks of the cluster", r.ownerChecks, checks+1)
	r.SyncThrough("services/web")
	release()
	r.AwaitGone("clusterrole/web-varnish-clusterrole-" + r.Namespace) // the operator has heard
	framework.Equal(r, "the orphans' owners", r.Kubectl("get", kinds, "-l", "varnish-owner=web", "-o", "jsonpath={.items[*].metadata.ownerReferences}"), "")
	if after := uids(); after != before {
		r.Errorf("the orphans changed from\n%s to\n%s", before, after)
	}
	r.Kubectl("delete", kinds, "-l", "varnish-owner=web")
}

func missedEventsAreMadeUp(r *rig) {
	r.start("zonewise:1")
	r.create(withEverything)
	want := r.settle()
	r.guard()
	for _, resource := range r.Faults.Watched() {
		r.Faults.Hold(resource)
	}
	r.Kubectl("delete", "svc/web", "clusterrole/web-varnish-clusterrole-"+r.Namespace, "rolebinding/web-varnish-rolebinding")
	r.Kubectl("create", "rolebinding", "web-varnish-rolebinding", "--clusterrole=view", "--user=other")
	r.Kubectl("label", "rolebinding/web-varnish-rolebinding", "varnish-owner=web", "varnish-uid="+r.Kubectl("get", "vc/web", "-o", "jsonpath={.metadata.uid}"))
	r.patch(`{"spec":{"purge":null}}`)
	r.patch(`{"spec":{"purge":{"enabled":true}}}`)
	r.Faults.ExpireWatches()
	r.Faults.Heal()
	r.awaitState(want)
	r.settle()
}

// specWalksEndWhereAFreshCreateWould edits at random while a third of all writes fail.
func specWalksEndWhereAFreshCreateWould(r *rig) {
	r.start("zonewise:1")
	random, elsewhere := rand.New(rand.NewPCG(faults.Seed(r), 0)), r.cluster.Namespace(r)
	choices := map[string][]string{
		"replicas":            {"0", "1", "3"},
		"podDisruptionBudget": {"null", `{"minAvailable":1}`},
		"purge":               {"null", `{"enabled":true}`},
		"tolerations":         {"null", `[{"key":"cache","operator":"Exists"}]`},
		"podAnnotations":      {"null", `{"a":"1"}`, `{"b":"2"}`},
		"service":             {`{"type":"NodePort"}`, `{"type":"LoadBalancer","port":81}`, `{"type":null,"metricsPort":9000}`},
		"backend":             {`{"namespaces":null}`, `{"namespaces":["` + elsewhere + `"]}`, `{"port":"http"}`},
		"varnish":             {"null", `{"image":"varnish:2"}`, `{"resources":{"limits":{"memory":"1Gi"}}}`},
		"monitoring":          {"null", `{"grafanaDashboard":{"enabled":true,"namespace":null}}`, `{"grafanaDashboard":{"enabled":true,"namespace":"` + elsewhere + `"}}`},
	}
	fields := slices.Sorted(maps.Keys(choices))
	for end := time.Now().Add(faults.SoakTime(r) / 10); ; {
		r.guard()
		r.Faults.FailWrites(0.3)
		r.submit("web", nil)
		for range 30 {
			field := fields[random.IntN(len(fields))]
			r.patch(fmt.Sprintf(`{"spec":{%q:%s}}`, field, choices[field][random.IntN(len(choices[field]))]))
			time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
		}
		r.Faults.Heal()
		walked, spec := r.settle(), r.awaitReason(v1alpha1.ConditionReady, "Ready").Spec
		r.reset()
		r.create(func(fresh *v1alpha1.VarnishClusterSpec) { *fresh = spec })
		r.awaitState(walked)
		if r.reset(); time.Now().After(end) {
			return
		}
	}
}

func neighboursCauseNoHotLoop(r *rig) {
	r.start("zonewise:1")
	r.Kubectl("create", "quota", "none", "--hard=services=0")
	r.AwaitField("quota/none", "{.status.hard.services}", "0")
	r.submit("web", nil)
	r.awaitReason(v1alpha1.ConditionReady, "Refused", "exceeded quota")
	r.AwaitBackOff(3) // one for each Service
	r.Kubectl("delete", "quota/none")
	r.settle()

	r.MutateObjects(r, r.Namespace, "statefulsets", `[{"op":"add","path":"/spec/template/spec/containers/0/image","value":"mirror/varnish:1"}]`)
	r.patch(`{"spec":{"replicas":2}}`)
	r.AwaitField("sts/web-varnish", "{.spec.template.spec.containers[0].image}", "mirror/varnish:1")
	r.settle()
	r.ExpectNoWrites(func() { r.Kubectl("annotate", "vc/web", "other=1") })

	closing := r.cluster.Namespace(r)
	r.Apply(fmt.Sprintf(`{"apiVersion":"v1","kind":"Namespace","metadata":{"name":%q,"finalizers":["example.com/hold"]}}`, closing))
	r.Kubectl("delete", "namespace", closing, "--wait=false")
	r.patch(`{"spec":{"backend":{"namespaces":["` + closing + `"]}}}`)
	r.awaitReason(v1alpha1.ConditionReady, "Refused", "being terminated")
	r.AwaitBackOff(2) // the Role and its binding
}
