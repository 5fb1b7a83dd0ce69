package servergroups

import (
	"fmt"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

func TestFieldsOfTheVendorsManifestsCarryOver(t *testing.T) {
	f := newFixture(t)
	f.Kubectl("label", "namespace", f.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	framework.Check(t, f.submit(f.name, `serverGroups: [a, b, c], cluster: {indexStorageSetting: plasma, autoFailoverTimeout: 5s},
		volumeClaimTemplates: [{metadata: {name: disk}, spec: {resources: {requests: {storage: 1Gi}}}}],
		servers: [{name: d, size: 2, services: [data], volumeMounts: {default: disk}}, {name: q, size: 1, services: [query], volumeMounts: {logs: disk}}]`, metav1.CreateOptions{}))
	settings := f.rest(f.settle()[0]).call(t, http.MethodGet, "/settings/indexes", nil)
	framework.Check(t, framework.Contains(string(settings), "plasma"))
	framework.Check(t, framework.Contains(fmt.Sprint(f.Pod("db-0002").Spec.Containers[0].VolumeMounts), "/opt/couchbase/var/lib/couchbase/logs"))

	// Logs do not make a member: it goes with its pod, and so does their claim.
	f.Delete("pods/db-0002")
	f.awaitHealth("db-0003", v1alpha1.HealthHealthy)
	f.expectMembers(f.settle(), "db-0000", "db-0001", "db-0003")
}

func TestPartialSecurityContextKeepsTheDefaults(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 1)
	s.Security.PodSecurityContext = &corev1.PodSecurityContext{FSGroup: new(int64(2000))}
	f.create(s)
	security := f.Pod(f.settle()[0]).Spec.SecurityContext
	framework.Equal(t, "fsGroup and profile", fmt.Sprint(*security.FSGroup, " ", security.SeccompProfile.Type), "2000 RuntimeDefault")
}

func TestSpecThatCannotWorkIsNamedAtOnce(t *testing.T) {
	f := newFixture(t)
	s := ephemeral(zones, 1)
	s.Image = "couchbase/server:enterprise-7.1.4"
	f.create(s)
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonUnsupportedSpec, "spec.image", "7.2")

	// Either quota fits alone, and 80% of 2Gi is one MiB short of their sum.
	f.edit(func(s *spec) {
		s.Image, s.Servers[0].Name = "couchbase/server:enterprise-7.2.0", "both"
		s.Servers[0].Services = append(s.Servers[0].Services, v1alpha1.ServiceIndex)
		s.Servers[0].Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("2Gi")}
		s.Cluster.DataServiceMemoryQuota = new(resource.MustParse("1383Mi"))
	})
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonUnsupportedSpec, "both", "1639Mi", "1638Mi")
	framework.Equal(t, "initialisations", f.site.Calls(inits), 0)
	f.edit(func(s *spec) { s.Cluster.DataServiceMemoryQuota = new(resource.MustParse("1382Mi")) })
	f.settle()
}

func TestVolumesGrowInPlace(t *testing.T) {
	f := newFixture(t)
	storageClass := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: f.Namespace}, Provisioner: "zonewise.io/stand-in",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
	}
	framework.Must(c.Kube.StorageV1().StorageClasses().Create(t.Context(), storageClass, metav1.CreateOptions{}))(t)
	s := durable(zones, 2)
	s.VolumeClaimTemplates[0].Spec.StorageClassName = &f.Namespace
	f.create(s)
	members, revision := f.settle(), f.get().Status.Members[0].Revision
	setSize := func(size string) {
		s.VolumeClaimTemplates[0].Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse(size)
		f.edit(func(edited *spec) { *edited = s })
	}

	for _, size := range []string{"2Gi", "3Gi"} {
		setSize(size)
		f.AwaitField("pvc", "{.items[*].spec.resources.requests.storage}", size+" "+size)
		f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonResizing, "db-0000", size)
		for _, claim := range f.claims() { // as the CSI driver would
			patch := fmt.Appendf(nil, `{"status": {"capacity": {"storage": %q}}}`, size)
			framework.Must(c.Kube.CoreV1().PersistentVolumeClaims(f.Namespace).Patch(t.Context(), claim.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status"))(t)
		}
		f.expectMembers(f.settle(), members...)
		f.Kubectl("delete", "pod", "db-0001")
		f.expectMembers(f.settle(), members...)
	}
	f.remove()
	f.create(s)
	f.expectMembers(f.settle(), members...)
	framework.Equal(t, "revision", f.get().Status.Members[0].Revision, revision)
	f.ExpectNoWrites(func() {})

	f.Patch("/apis/storage.k8s.io/v1/storageclasses/"+f.Namespace, "allowVolumeExpansion: false")
	setSize("4Gi")
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonReplacing)
	f.expectMembers(f.settle(), "db-0002", "db-0003")
}
