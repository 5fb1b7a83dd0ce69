package varnish

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

func TestBadSpecsAreRefused(t *testing.T) {
	f := newFixture(t)
	f.submit("web", nil)
	clusters := f.Zonewise.VarnishV1alpha1().VarnishClusters(f.Namespace)
	for spec, want := range map[string]string{
		`{"replicas":-1}`: "spec.replicas",
		`{"vcl":{"entrypointFileName":"main.vcl.tmpl"}}`:                                        "spec.vcl.entrypointFileName",
		`{"vcl":{"entrypointFileName":"../main.vcl"}}`:                                          "spec.vcl.entrypointFileName",
		`{"vcl":{"configMapName":"My VCL"}}`:                                                    "spec.vcl.configMapName",
		`{"caching":{"identityHeaders":["X-Key "]}}`:                                            "spec.caching.identityHeaders[0]",
		`{"caching":{"identityHeaders":["a) {"]}}`:                                              "must be a header's name",
		`{"caching":{"ignoredCookies":["ok*","*"]}}`:                                            "spec.caching.ignoredCookies[1]",
		`{"caching":{"ignoredCookies":["a\"b"]}}`:                                               "must be a cookie's name",
		`{"caching":{"ignoredCookies":[` + strings.Repeat(`"a",`, 64) + `"a"]}}`:                "at most 64 items",
		`{"backend":{"selector":null}}`:                                                         "spec.backend.selector",
		`{"backend":{"selector":{"app":"a,b"}}}`:                                                "spec.backend.selector",
		`{"backend":{"selector":{"a b":"c"}}}`:                                                  "valid label key",
		`{"backend":{"port":"8080"}}`:                                                           "without quotes",
		`{"backend":{"port":70000}}`:                                                            "spec.backend.port",
		`{"backend":{"namespaces":["Shop "]}}`:                                                  "spec.backend.namespaces[0]",
		`{"backend":{"zoneBalancing":{"type":"Auto"}}}`:                                         `supported values: "disabled", "auto"`,
		`{"backend":{"zoneBalancing":{"type":"thresholds"}}}`:                                   "at least one entry in thresholds",
		`{"service":{"port":9131}}`:                                                             "must all differ",
		`{"purge":{"fromBackends":true}}`:                                                       "fromBackends needs enabled: true",
		`{"service":{"port":0}}`:                                                                "spec.service.port",
		`{"varnish":{"args":["-f","/x.vcl"]}}`:                                                  "spec.varnish.args",
		`{"varnish":{"args":["malloc"]}}`:                                                       "must start with a flag",
		`{"varnish":{"resources":{"limits":{"memory":"1 GB"}}}}`:                                "spec.varnish.resources.limits.memory",
		`{"updateStrategy":{"rollingUpdate":{"partition":4294967296}}}`:                         "partition",
		`{"podDisruptionBudget":{"minAvailable":4294967296}}`:                                   "minAvailable",
		`{"podDisruptionBudget":{"minAvailable":1,"maxUnavailable":1}}`:                         "not both",
		`{"updateStrategy":{"delayedRollingUpdate":{"delaySeconds":0}}}`:                        "delaySeconds",
		`{"backend":{"zoneBalancing":{"thresholds":[{"threshold":101,"local":1,"remote":1}]}}}`: "thresholds[0].threshold",
		`{"backend":{"zoneBalancing":{"thresholds":[{"threshold":100,"local":1,"remote":0}]}}}`: "thresholds[0].remote",
	} {
		_, err := clusters.Patch(t.Context(), "web", types.MergePatchType, []byte(`{"spec":`+spec+`}`), metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "is invalid") {
			t.Errorf("%s: want a refusal with %q, got %v", spec, want, err)
		}
	}
	for _, name := range []string{strings.Repeat("x", 41), "1st", "a.b"} {
		if _, err := clusters.Create(t.Context(), minimal(name), metav1.CreateOptions{}); err == nil || !strings.Contains(err.Error(), "metadata.name") {
			t.Errorf("name %s: got %v", name, err)
		}
	}
}

func TestWhatOnlyTheServerCanRefuseShowsInStatus(t *testing.T) {
	f := newFixture(t)
	f.create(nil)
	pods := f.podUIDs()
	f.patch(`{"spec":{"nodeSelector":{"not a key":"x"}}}`)
	f.awaitReason(v1alpha1.ConditionReady, "Refused", "nodeSelector", "not a key")

	f.patch(`{"spec":{"nodeSelector":null}}`)
	f.awaitReason(v1alpha1.ConditionReady, "Ready")
	if now := f.podUIDs(); now != pods {
		t.Errorf("pods changed from %s to %s", pods, now)
	}
}
