package servergroups

import (
	"net/http"
	"net/http/httptest"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"github.com/zonewise/zonewise/internal/couchbase"
	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
	"github.com/zonewise/zonewise/test/framework/faults"
)

// The stand-in kubelet has only IPv4 addresses, so the simulator is called directly.
func TestNodeIsSetUpInItsPodsAddressFamily(t *testing.T) {
	for ip, ipv6 := range map[string]bool{"10.0.0.1": false, "fd00::1": true} {
		m := &v1alpha1.Member{MemberIdentity: v1alpha1.MemberIdentity{Name: "db-0000", Services: []v1alpha1.Service{v1alpha1.ServiceData}}}
		objects := membership.Objects{Cluster: &v1alpha1.CouchbaseCluster{}, Pods: map[string]*corev1.Pod{m.Name: {Status: corev1.PodStatus{PodIP: ip}}}}
		server := couchbasesim.New(couchbasesim.Options{}).Start(couchbasesim.Machine{Host: objects.Cluster.Host(m.Name), IPv6: ipv6})
		client := couchbaseclient.Client{
			Address: "node", Credentials: couchbaseclient.Credentials{Username: "admin", Password: "password"},
			Transport: faults.TransportFunc(func(request *http.Request) (*http.Response, error) {
				recorder := httptest.NewRecorder()
				server.Handler().ServeHTTP(recorder, request)
				return recorder.Result(), nil
			}),
		}
		setup, quotas := nodeSetup(objects, m), couchbase.Settings{DataQuota: 256, IndexQuota: 256, SearchQuota: 256, EventingQuota: 256, AnalyticsQuota: 1024}
		otherFamily := setup
		otherFamily.IPv6 = !ipv6
		if client.InitNode(t.Context(), otherFamily) == nil {
			t.Errorf("%s: the simulator took a name that does not resolve", ip)
		}
		if err := client.InitNode(t.Context(), setup); err != nil {
			t.Errorf("%s: %v", ip, err)
		}
		if err := client.InitCluster(t.Context(), setup, quotas, "plasma"); err != nil {
			t.Errorf("%s: %v", ip, err)
		}
	}
}

func TestSecurityContextOfOtherImagesIsLeftAsGiven(t *testing.T) {
	for image, given := range map[string]*corev1.PodSecurityContext{
		"registry.connect.redhat.com/couchbase/server:8.0.0": {},
		"example.com/our-couchbase:1":                        {RunAsUser: new(int64(2000))},
	} {
		if got := securityContext(given.DeepCopy(), image); !equality.Semantic.DeepEqual(got, given) {
			t.Errorf("%s: got %v", image, got)
		}
	}
}
