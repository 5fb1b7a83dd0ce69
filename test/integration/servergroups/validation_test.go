package servergroups

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

// expectVerdict wants a refusal that mentions a text, or no refusal if the text is empty.
func expectVerdict(t *testing.T, input string, err error, want string) {
	t.Helper()
	refusedAsWanted := apierrors.IsInvalid(err) && strings.Contains(err.Error(), want)
	if want == "" && err != nil || want != "" && !refusedAsWanted {
		t.Errorf("%.200s: got %.600v, want %q", input, err, want)
	}
}

func (f *fixture) submit(name, specYAML string, options metav1.CreateOptions) error {
	object := fmt.Sprintf("{apiVersion: couchbase.zonewise.io/v1alpha1, kind: CouchbaseCluster, metadata: {name: %q}, spec: {%s}}", name, specYAML)
	return c.Zonewise.CouchbaseV1alpha1().RESTClient().Post().Namespace(f.Namespace).Resource("couchbaseclusters").VersionedParams(&options, metav1.ParameterCodec).
		Body(framework.Must(yaml.YAMLToJSON([]byte(object)))(f)).Do(f.Context()).Error()
}

var dryRun = []string{metav1.DryRunAll}

func TestBadSpecsAreRefused(t *testing.T) {
	t.Parallel()
	f := idleFixture(t)
	const data = "{name: d, size: 1, services: [data]}"
	const servers = "servers: [" + data + "], "
	with := func(fields string) string { return "servers: [{name: d, size: 1, services: [data], " + fields + "}], " }
	many := func(count int, format string) string {
		var items strings.Builder
		for i := range count {
			fmt.Fprintf(&items, format+",", i)
		}
		return items.String()
	}
	const disk = "{metadata: {name: disk}, spec: {resources: {requests: {storage: 1Gi}}}}"
	for input, want := range map[string]string{
		servers:                     "",
		with("serverGroups: [A.b]"): "",
		"servers: [{name: d, size: 500, services: [data]}]":                            "",
		with("volumeMounts: {default: disk}") + "volumeClaimTemplates: [" + disk + "]": "",

		"servers: []": "spec.servers",
		"servers: [{name: q, size: 1, services: [query]}]":                                  "at least one class must run the data service",
		"servers: [" + data + "," + data + "]":                                              "Duplicate value",
		"servers: [" + data + ", {name: q, size: 1, services: [query], serverGroups: [a]}]": "every class needs its own or spec.serverGroups",
		"servers: [{name: d, size: 0, services: [data]}]":                                   "spec.servers[0].size",
		"servers: [{name: d, size: 1, services: [Data]}]":                                   `supported values: "data"`,
		"servers: [{name: 'd ', size: 1, services: [data]}]":                                "spec.servers[0].name",
		servers + "serverGroups: [a, a]":                                                    "Duplicate value",
		servers + "serverGroups: ['a b']":                                                   "spec.serverGroups[0]",
		servers + "zoneLabel: 'rack id'":                                                    "must be a label key",
		servers + "image: 'couchbase/server '":                                              "without spaces",
		servers + "deletionPolicy: delete":                                                  `supported values: "Retain", "Delete"`,
		servers + "security: {adminSecret: kube-system/admin}":                              "spec.security.adminSecret",
		servers + "cluster: {dataServiceMemoryQuota: 512}":                                  "a number without a unit counts bytes",
		servers + "cluster: {dataServiceMemoryQuota: 1 GB}":                                 "spec.cluster.dataServiceMemoryQuota",
		servers + "cluster: {autoFailoverTimeout: 4s}":                                      "from 5s to 1h",
		servers + "cluster: {autoFailoverTimeout: '120'}":                                   "from 5s to 1h",
		servers + "cluster: {autoFailoverMaxCount: 101}":                                    "spec.cluster.autoFailoverMaxCount",
		with("volumeMounts: {default: typo}"):                                               "must name entries of spec.volumeClaimTemplates",
		servers + "volumeClaimTemplates: [" + disk + "," + disk + "]":                       "names must be unique",
		servers + "volumeClaimTemplates: [{metadata: {name: disk}, spec: {}}]":              "storage is required",

		with("volumeMounts: {default: disk, logs: disk}") + "volumeClaimTemplates: [" + disk + "]": "either default or logs",
		with("volumeMounts: {data: disk, logs: disk}") + "volumeClaimTemplates: [" + disk + "]":    "need default",
		with("volumeMounts: {logs: typo}"):                                                                                    "must name entries of spec.volumeClaimTemplates",
		servers + "cluster: {indexer: {numReplica: 17}}":                                                                      "spec.cluster.indexer.numReplica",
		servers + "security: {podSecurityContext: {runAsUser: 0}}":                                                            "starts only as user 1000",
		servers + "security: {podSecurityContext: {runAsUser: 1000}}":                                                         "",
		servers + "image: registry.connect.redhat.com/couchbase/server:8.0.0, security: {podSecurityContext: {runAsUser: 5}}": "",

		// The limits.
		"servers: [" + data + ", {name: e, size: 500, services: [data]}]":       "at most 500 members",
		"servers: [" + many(33, "{name: d%d, size: 1, services: [data]}") + "]": "at most 32 items",
		servers + "serverGroups: [" + many(33, "g%d") + "]":                     "at most 32 items",

		// Go could not decode these, and one such object would fail the list of all clusters.
		servers + "cluster: {queryServiceMemoryQuota: '1e1.5'}":                                                                     "spec.cluster.queryServiceMemoryQuota",
		servers + "security: {podSecurityContext: {runAsUser: 9223372036854775808}}":                                                "runAsUser",
		with("resources: {limits: {cpu: '1e9999999999'}}"):                                                                          "spec.servers[0].resources.limits.cpu",
		with("pod: {spec: {topologySpreadConstraints: [{maxSkew: 4294967296, topologyKey: k, whenUnsatisfiable: DoNotSchedule}]}}"): "maxSkew",
	} {
		expectVerdict(t, input, f.submit("db", input, metav1.CreateOptions{DryRun: dryRun}), want)
	}
	for _, name := range []string{strings.Repeat("x", 53), "1st", "a.b"} {
		expectVerdict(t, name, f.submit(name, servers, metav1.CreateOptions{DryRun: dryRun}), "metadata.name")
	}
}

func TestWhatMayChange(t *testing.T) {
	t.Parallel()
	f := idleFixture(t)
	const (
		data       = "{name: d, size: 1, services: [data]}"
		pinned     = "{name: d, size: 1, services: [data], serverGroups: [a, b]}"
		immutable  = "server groups are immutable"
		newCluster = "turning them on or off takes a new cluster"
	)
	for name, existing := range map[string]string{
		"global": "serverGroups: [a, b], zoneLabel: rack, servers: [" + data + "]",
		"own":    "serverGroups: [c], servers: [" + pinned + "]",
		"only":   "servers: [" + pinned + "]",
		"none":   "servers: [" + data + "]",
	} {
		framework.Check(t, f.submit(name, existing, metav1.CreateOptions{}))
	}
	for _, test := range []struct{ name, patch, want string }{
		{"global", "serverGroups: [b, a]", ""},
		{"global", "serverGroups: [a]", immutable},
		{"global", "serverGroups: [a, c]", immutable},
		{"global", "serverGroups: [a, b, c]", immutable},
		{"global", "serverGroups: null", immutable},
		{"global", "servers: [" + pinned + "]", immutable},
		{"global", "servers: [" + data + ", {name: e, size: 1, services: [index], serverGroups: [x]}]", ""},
		{"global", "servers: [{name: d, size: 1, services: [data, query]}]", "services are immutable"},
		{"global", "zoneLabel: row", "zoneLabel is immutable"},
		{"global", "zoneLabel: null", "zoneLabel is immutable"},
		{"global", "cluster: {indexer: {storageMode: plasma}}", "storageMode is immutable"},
		{"global", "cluster: {indexStorageSetting: plasma}", "storageMode is immutable"},
		{"global", "cluster: {indexer: {storageMode: memory_optimized}, indexStorageSetting: plasma}", ""},
		{"own", "servers: [{name: d, size: 9, services: [data], serverGroups: [b, a]}]", ""},
		{"own", "servers: [{name: d, size: 1, services: [data], serverGroups: [a]}]", immutable},
		{"own", "servers: [" + data + "]", immutable},
		{"only", "servers: [{name: e, size: 1, services: [data], serverGroups: [x]}]", ""},
		{"only", "servers: [{name: e, size: 1, services: [data]}]", immutable},
		{"only", "serverGroups: [a, b]", immutable},
		{"none", "serverGroups: []", ""},
		{"none", "serverGroups: [a]", newCluster},
		{"none", "servers: [" + pinned + "]", newCluster},
		{"none", "servers: [{name: e, size: 1, services: [data], serverGroups: [x]}]", newCluster},
		{"none", "zoneLabel: rack", "zoneLabel is immutable"},
	} {
		patch := framework.Must(yaml.YAMLToJSON([]byte("spec: {" + test.patch + "}")))(t)
		_, err := f.clusters.Patch(t.Context(), test.name, types.MergePatchType, patch, metav1.PatchOptions{DryRun: dryRun})
		expectVerdict(t, test.name+": "+test.patch, err, test.want)
	}
}

func TestExampleAsOtherEditorsSaveIt(t *testing.T) {
	t.Parallel()
	f := idleFixture(t)
	example := string(framework.Must(os.ReadFile(filepath.Join(framework.Root(), "manifests/examples/couchbase.yaml")))(t))
	stored := func(manifest string) string {
		return framework.Must(f.TryKubectl(manifest, "create", "--dry-run=server", "-f", "-", "-o", "jsonpath={.spec}"))(t)
	}
	framework.Equal(t, "spec", stored("\ufeff# Café\r\n"+strings.ReplaceAll(example, "\n", " \r\n")), stored(example))
}

// The operator creates pods for whoever may create the resource, so the template must not reach the node.
func TestPodTemplateGivesNoAccessToTheNode(t *testing.T) {
	t.Parallel()
	f := idleFixture(t)
	framework.Check(t, f.submit(f.name, `servers: [{name: d, size: 1, services: [data], pod: {metadata: {namespace: other, name: other}, spec: {
		hostNetwork: true, hostPID: true, nodeName: a, volumes: [{name: v, hostPath: {path: /}}], containers: [{name: c, image: c}]}}}]`, metav1.CreateOptions{}))
	framework.Equal(t, "what is kept of the template", fmt.Sprint(f.get().Spec.Servers[0].Pod), fmt.Sprint(v1alpha1.PodTemplate{}))
}
