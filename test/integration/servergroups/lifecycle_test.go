package servergroups

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/couchbasesim/inprocess"
)

func TestExample(t *testing.T) {
	f := newFixture(t)
	*f = *f.named("couchbase")
	f.Kubectl("label", "namespace", f.Namespace, "pod-security.kubernetes.io/enforce=restricted")
	f.Kubectl("apply", "-f", "manifests/examples/couchbase.yaml")
	framework.Equal(t, "members", len(f.settle()), 9)
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 1)
	framework.Equal(t, "initialisations", f.site.Calls(inits), 1)
	framework.Equal(t, "moves between groups, the first node's", f.site.Calls("PUT /pools/default/serverGroups"), 1)

	f.awaitCondition(v1alpha1.ConditionDurable, membership.ReasonNoVolumes, "not durable", "ServerClass1")
	f.awaitCondition(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonRedundant)
	row := strings.Fields(f.Kubectl("get", "couchbaseclusters", "--no-headers"))
	framework.Equal(t, "kubectl get", strings.Join(row[:7], " "), "couchbase 9 9 3/2/2 1/1 True Ready")
	framework.Equal(t, "minAvailable", f.Kubectl("get", "pdb", "couchbase-pdb", "-o", "jsonpath={.spec.minAvailable}"), "9")
	admin := f.rest("couchbase-0000")
	framework.Equal(t, "auto-failover count", framework.Must(admin.AutoFailover(t.Context()))(t).MaxCount, 4)

	f.ExpectNoWrites(f.start)
	visible := f.Kubectl("get", "couchbaseclusters,events,pods", "-o", "yaml") + f.Logged()
	if strings.Contains(visible, admin.Credentials.Password) {
		t.Error("the password is in a log, an Event, a pod or status")
	}

	f.AwaitSeries(seriesPrefix, 1+5+1) // the size, five cells of the grid, and Durable
	f.remove()
	f.AwaitSeries(seriesPrefix, 0)
}

func TestEachChangeTakesOneRebalance(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 3))
	f.settle()
	for i, change := range []func(*spec){
		func(s *spec) {
			s.Servers[0].Size = 5
			s.Servers = append(s.Servers, class("query", 2, v1alpha1.ServiceQuery))
		},
		func(s *spec) {
			s.Servers[0].Size = 3
			s.Servers[1] = class("index", 1, v1alpha1.ServiceIndex)
		},
	} {
		f.edit(change)
		f.settle()
		framework.Equal(t, "rebalances", f.site.Calls(rebalances), i+2)
	}
	framework.Equal(t, "failovers", f.site.Calls(failovers), 0)
}

func TestRolloutReplacesOneAtATime(t *testing.T) {
	f := newFixture(t)
	f.create(ephemeral(zones, 3))
	f.settle()
	f.edit(func(s *spec) { s.Image = "couchbase/server:next" })
	f.patiently(func() error {
		members := slices.DeleteFunc(f.get().Status.Members, func(m v1alpha1.Member) bool { return m.Phase == v1alpha1.MemberRemoved })
		if len(members) < 3 || len(members) > 4 {
			t.Fatalf("%d members in the middle of a rollout of 3", len(members))
		}
		_, err := f.settled()
		return err
	})
	f.expectMembers(f.settle(), "db-0003", "db-0004", "db-0005")
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 1+3)
}

func TestBadEditsAreUndoneByTheirRollback(t *testing.T) {
	f := newFixture(t)
	f.create(ephemeral(zones, 3))
	members, good := f.settle(), f.get().Spec
	for _, bad := range []struct {
		edit            func(*spec)
		reason, mention string
	}{
		{func(s *spec) { s.Image = inprocess.BrokenImage }, membership.ReasonReplacing, "waits for its pod to start"},
		{func(s *spec) { s.Servers[0].Pod.Spec.NodeSelector = map[string]string{"no": "such"} }, membership.ReasonNoUsableNode, "lacks the label no=such"},
		{func(s *spec) { s.Servers[0].Pod.Metadata.Labels = map[string]string{"not a": "label"} }, "Refused", "not a"},
		{func(s *spec) { s.Cluster.DataServiceMemoryQuota = new(resource.MustParse("1Ti")) }, "StepFailed", "exceeds the maximum"},
		{func(s *spec) { s.Servers[0].Size = 1 }, membership.ReasonTooFewDataMembers, "bucket default needs 2"},
		{func(s *spec) { s.Servers[0].Name, s.Servers[0].ServerGroups = "moved", []string{"typo"} }, membership.ReasonNoUsableNode, "zone=typo"},
	} {
		f.edit(bad.edit)
		f.awaitCondition(v1alpha1.ConditionReady, bad.reason, bad.mention)
		f.edit(func(s *spec) { *s = good })
		f.expectMembers(f.settle(), members...)
	}
	framework.Equal(t, "rebalances", f.site.Calls(rebalances), 1)
}

func TestSettingsAndMetadataChangeInPlace(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 2)
	s.Servers[0].Pod.Metadata.Labels = map[string]string{"old": "x"}
	s.Servers[0].VolumeMounts.Data = "disk"
	f.create(s)
	members := f.settle()
	f.awaitCondition(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonLosesQuorum, "without a, 1 of 2")
	f.Kubectl("label", "pod", "db-0000", "theirs=y")
	f.edit(func(s *spec) {
		s.Servers[0].Pod.Metadata = v1alpha1.Metadata{Labels: map[string]string{"new": "x", v1alpha1.LabelGroup: "mine"}}
		s.VolumeClaimTemplates[0].Metadata.Labels = map[string]string{"backup": "daily"}
		s.Cluster.DataServiceMemoryQuota, s.Cluster.QueryServiceMemoryQuota = new(resource.MustParse("6.4Gi")), new(resource.MustParse("1Gi"))
		s.Cluster.ClusterName, s.Cluster.AutoFailoverOnDataDiskIssues = "Café & co=1", true
		slices.Reverse(s.ServerGroups)
	})
	f.expectMembers(f.settle(), members...)
	labels := f.pods()[0].Labels
	framework.Equal(t, "pod labels", fmt.Sprint(labels["old"], labels["new"], labels["theirs"]), "xy")
	framework.Equal(t, "claim label", f.claims()[0].Labels["backup"], "daily")
	pool := framework.Must(f.rest("db-0000").Pool(t.Context()))(t)
	framework.Equal(t, "settings", fmt.Sprintln(pool.ClusterName, pool.DataQuota, *pool.QueryQuota), "Café & co=1 6553 1024\n")
	f.ExpectNoWrites(func() {})
}

func TestDriftIsCorrected(t *testing.T) {
	f := newFixture(t)
	f.create(ephemeral(zones, 3))
	members := f.settle()

	admin := f.rest("db-0000")
	framework.Check(t, admin.MoveNodes(t.Context(), framework.Must(admin.Groups(t.Context()))(t), map[string]string{f.otpNode("db-0001"): "a"}))
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.ConflictingMoves = 2 })
	f.Kubectl("label", "pod", "db-0002", v1alpha1.LabelCluster+"-")
	f.Kubectl("patch", "service", "db", "-p", `{"spec":{"publishNotReadyAddresses":false}}`)
	f.Kubectl("patch", "pdb", "db-pdb", "--type=merge", "-p", `{"metadata":{"ownerReferences":null,"labels":{"couchbase_cluster":null}}}`)
	f.expectMembers(f.settle(), members...)
	f.AwaitField("pdb/db-pdb", "{.metadata.ownerReferences[0].name}", "db")

	f.Stop()
	f.Kubectl("delete", "service", "db-srv")
	f.Kubectl("create", "service", "clusterip", "db-srv", "--tcp=80")
	f.Kubectl("label", "service", "db-srv", "zonewise.io/cluster-uid="+string(f.get().UID))
	f.Kubectl("patch", "couchbasecluster", "db", "--subresource=status", "--type=merge", "-p", `{"status":null}`)
	f.start()
	f.expectMembers(f.settle(), members...)
	framework.Eventually(t, func() error {
		got := f.Kubectl("get", "services,pdb", "-l", f.selector().LabelSelector, "-o", "jsonpath={range .items[*]}{.spec.clusterIP}{.spec.publishNotReadyAddresses}{.spec.minAvailable} {end}")
		if got != "Nonetrue None 3 " {
			return fmt.Errorf("the Services and the budget have %q", got)
		}
		return nil
	})
	framework.Equal(t, "initialisations", f.site.Calls(inits), 1)
	f.ExpectNoWrites(func() {})
}

func TestPausedChangesNothing(t *testing.T) {
	f := newFixture(t)
	f.create(durable(zones, 3))
	f.settle()
	f.AwaitIdle()
	before := len(f.Writes())
	f.edit(func(s *spec) { s.Paused, s.Servers[0].Size = true, 4 })
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonPaused)
	f.Delete("pods/db-0001")
	f.awaitHealth("db-0001", v1alpha1.HealthFailedOver)
	for _, write := range f.Writes()[before:] {
		framework.Equal(t, "write while paused", write.Resource, "couchbaseclusters/status")
	}
	f.edit(func(s *spec) { s.Paused = false })
	f.expectMembers(f.settle(), "db-0000", "db-0001", "db-0002", "db-0003")
}

func TestDataOutlivesTheResource(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 3)
	s.Servers = append(s.Servers, class("query", 2, v1alpha1.ServiceQuery))
	f.create(s)
	f.settle()
	f.awaitCondition(v1alpha1.ConditionDurable, membership.ReasonOnVolumes)
	id := f.get().Status.ClusterID
	f.remove()
	framework.Equal(t, "claims kept", len(f.claims()), 3)

	// The query members had no volumes, and Couchbase still lists both.
	s.Servers[1].Size = 1
	f.create(s)
	f.expectMembers(f.settle()[:3], "db-0000", "db-0001", "db-0002")
	framework.Equal(t, "cluster", f.get().Status.ClusterID, id)
	framework.Equal(t, "initialisations", f.site.Calls(inits), 1)

	f.edit(func(s *spec) { s.DeletionPolicy = v1alpha1.Delete })
	f.settle()
	f.AwaitIdle()
	f.remove()
	framework.Eventually(t, func() error {
		_, err := c.Kube.CoreV1().Secrets(f.Namespace).Get(t.Context(), "db-admin", metav1.GetOptions{})
		if claims := f.claims(); len(claims) > 0 || !apierrors.IsNotFound(err) {
			return fmt.Errorf("%d claims are left, and reading the Secret gives %w", len(claims), err)
		}
		return nil
	})
}

func TestRetainAlsoCoversTheClaimsOfFormerMembers(t *testing.T) {
	f := newFixture(t)
	s := durable(zones, 2)
	s.DeletionPolicy = v1alpha1.Delete
	f.create(s)
	f.settle()
	ejected := f.otpNode("db-0001")
	framework.Check(t, f.rest("db-0000").Rebalance(t.Context(), []string{f.otpNode("db-0000"), ejected}, []string{ejected}))
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonClaimsRetained, "db-0001-default")

	f.edit(func(s *spec) { s.DeletionPolicy = v1alpha1.Retain })
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonClaimsRetained, "db-0001-default")
	f.AwaitIdle()
	for _, claim := range f.claims() {
		framework.Equal(t, "owners of "+claim.Name, len(claim.OwnerReferences), 0)
	}
}

func TestClaimsThatNeverHeldDataDoNotBindTheNextResource(t *testing.T) {
	f := newFixture(t)
	f.create(durable([]string{"typo"}, 2))
	f.awaitPods(2)
	f.remove()
	f.create(durable(zones, 2))
	f.expectMembers(f.settle(), "db-0002", "db-0003")
}

func TestCredentials(t *testing.T) {
	f := newFixture(t)
	secrets := c.Kube.CoreV1().Secrets(f.Namespace)
	s := ephemeral(zones, 2)
	s.Security.AdminSecret, s.DeletionPolicy = "mine", v1alpha1.Delete
	f.create(s)
	f.awaitCondition(v1alpha1.ConditionReady, "BadAdminSecret", "mine does not exist")

	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "mine"}, StringData: map[string]string{"username": "root", "password": "pass&word=1\r\n"}}
	framework.Must(secrets.Create(t.Context(), secret, metav1.CreateOptions{}))(t)
	f.awaitCondition(v1alpha1.ConditionStalled, "BadAdminSecret", "password", "line break")
	setPassword := func(password string) {
		secret.StringData["password"] = password
		framework.Must(secrets.Update(t.Context(), secret, metav1.UpdateOptions{}))(t)
	}
	setPassword("pass&word=1")
	members := f.settle()

	setPassword("another")
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonCredentialsRejected, "Secret mine")
	setPassword("pass&word=1")
	f.expectMembers(f.settle(), members...)

	// A new password could never open the cluster, so none is generated.
	f.edit(func(s *spec) { s.Security.AdminSecret = "" })
	f.awaitCondition(v1alpha1.ConditionReady, "BadAdminSecret", "db-admin does not exist")
	for _, write := range f.Writes() {
		if write.Resource == "secrets" {
			t.Errorf("the operator wrote a Secret: %s", write)
		}
	}
}
