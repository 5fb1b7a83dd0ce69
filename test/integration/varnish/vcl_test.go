package varnish

import (
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller/varnish"
	"github.com/zonewise/zonewise/test/framework"
)

// The pauses before a ConfigMap comes back: one that no test outlasts, and one that they wait for.
const longPause, shortPause = time.Hour, time.Second

func (r *rig) startWithPause(pause time.Duration) {
	r.Helper()
	r.Start(varnish.Loop(&varnish.Options{VarnishImage: realImage, AgentImage: "zonewise:1", RestoreDelay: pause}))
}

// usersVCL is a ConfigMap whose VCL refuses every request, and says which edit it is.
func usersVCL(edit string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: ConfigMap
metadata: {name: vcl, annotations: {VCLVersion: %[1]q}}
data: {main.vcl: 'vcl 4.1; backend b none; sub vcl_recv { return (synth(403, "%[1]s")); }'}
binaryData: {logo.png: iVBORw==}`, edit)
}

// awaitServed waits until the pod answers with that edit, and fails on any answer that is not the user's.
func (r *rig) awaitServed(edit string) {
	r.Helper()
	framework.Eventually(r, func() error {
		pods := r.varnishPods()
		if len(pods) != 1 || pods[0].DeletionTimestamp != nil || pods[0].Status.PodIP == "" {
			return fmt.Errorf("want one running pod, have %d", len(pods))
		}
		page, err := framework.Get(urlOf(&pods[0])+"/admin", 403)
		if err != nil && strings.Contains(err.Error(), " answers ") {
			r.Fatalf("the user's VCL was replaced: %v", err)
		}
		return framework.Contains(page, edit)
	})
}

func (r *rig) awaitRestored(edit string) {
	r.Helper()
	r.AwaitField("cm/vcl", `{.metadata.annotations.VCLVersion} {.binaryData.logo\.png}`, edit+" iVBORw==")
	r.awaitServed(edit)
	r.AwaitField("vc/web", "{.status.vcl.version} {.status.vcl.availability}", edit+" 1 latest / 0 outdated")
}

func (r *rig) replacePod() {
	r.Helper()
	r.Kubectl("delete", "pod/web-varnish-0", "--force", "--ignore-not-found", "--wait=false")
}

func usersVCLIsNeverReplaced(r *rig) {
	r.startWithPause(longPause)
	r.Apply(usersVCL("first"))
	r.submit("web", nil)
	r.awaitRestored("first")

	r.Log("the user's own create wins")
	r.Kubectl("delete", "cm/vcl")
	r.awaitReason(v1alpha1.ConditionReady, "ConfigMapMissing", "comes back as it was")
	r.awaitServed("first")
	r.Create("configmaps", usersVCL("second"))
	r.awaitRestored("second")
	framework.Must(r.TryKubectl(usersVCL("third"), "replace", "--force", "-f-"))(r)
	r.awaitRestored("third")

	r.Log("a mistyped name")
	r.startWithPause(0)
	r.patch(`{"spec":{"vcl":{"configMapName":"vlc"}}}`)
	r.awaitReason(v1alpha1.ConditionReady, "ConfigMapMissing", "ConfigMap vlc does not exist", "vcl.configMapName")
	r.AwaitIdle()
	r.AwaitGone("cm/vlc")
	r.awaitServed("third")
	r.patch(`{"spec":{"vcl":{"configMapName":"vcl"}}}`)
	r.awaitReason(v1alpha1.ConditionVCLCurrent, "VCLCurrent")

	r.Log("an edit that no sync has seen before the deletion")
	r.startWithPause(shortPause)
	r.AwaitIdle()
	release := r.Faults.Hold("configmaps")
	r.Apply(usersVCL("fourth"))
	r.Kubectl("delete", "cm/vcl")
	release()
	r.awaitRestored("fourth")

	r.Log("the ConfigMap and the pod go while the operator is down")
	r.Stop()
	r.Kubectl("delete", "cm/vcl")
	r.replacePod()
	r.startWithPause(longPause)
	r.awaitReason(v1alpha1.ConditionReady, "ConfigMapMissing", "comes back as it was")
	r.startWithPause(shortPause)
	r.awaitRestored("fourth")

	r.Log("an older VCL does not replace one that the operator never saw")
	r.Stop()
	r.Apply(usersVCL("fifth"))
	r.AwaitField("pod/web-varnish-0", "{.metadata.annotations.VCLVersion}", "fifth")
	r.Kubectl("delete", "cm/vcl")
	r.startWithPause(0)
	r.awaitReason(v1alpha1.ConditionReady, "VCLBackupOutdated", "create it again")
	r.awaitServed("fifth")
	r.replacePod()
	r.AwaitIdle()
	r.AwaitGone("cm/vcl")
	r.Apply(usersVCL("fifth"))
	r.awaitRestored("fifth")

	r.Log("the cluster is replaced while the operator is down")
	r.Stop()
	vc := minimal("web")
	vc.SetGroupVersionKind(v1alpha1.VarnishClusterKind)
	framework.Must(r.TryKubectl(string(framework.Must(json.Marshal(vc))(r)), "replace", "--force", "-f-"))(r)
	r.AwaitGone("cm/vcl", "sts/web-varnish")
	r.replacePod()
	r.startWithPause(shortPause)
	r.awaitRestored("fifth")
}

func defaultVCLComesBackWithoutABackup(r *rig) {
	r.start("zonewise:1")
	r.create(nil)
	want := r.settle()
	framework.Equal(r, "the ConfigMaps", r.Kubectl("get", "cm", "-l", "varnish-owner", "-o", "name"), "configmap/vcl\n")
	r.Stop()
	r.Kubectl("delete", "cm/vcl")
	r.start("zonewise:1")
	r.awaitState(want)

	// So looks a cluster whose ConfigMap went before this operator took it over.
	r.Stop()
	r.Kubectl("delete", "cm/vcl")
	r.Kubectl("annotate", "vc/web", "zonewise.io/inventory-")
	r.start("zonewise:1")
	r.awaitReason(v1alpha1.ConditionVCLCurrent, "ConfigMapMissing", "does not get the default")
}
