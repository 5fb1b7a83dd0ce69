package servergroups

import (
	"net/http"
	"testing"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/couchbasesim"
)

func TestIndexWithoutAReplica(t *testing.T) {
	f := newFixture(t)
	own := f.ownZones()
	s := durable(own, 3)
	s.Servers[0].Services = append(s.Servers[0].Services, v1alpha1.ServiceIndex, v1alpha1.ServiceQuery)
	f.create(s)
	admin := f.rest(f.settle()[1])
	admin.query(t, "CREATE INDEX lonely ON default(name)")
	f.awaitCondition(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonLosesIndex, own[0], "default.lonely")

	f.Patch("couchbaseclusters/db", "spec: {cluster: {indexer: {numReplica: 1}}}")
	f.settle()
	admin.query(t, "CREATE INDEX twin ON default(name)")
	f.awaitCondition(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonRedundant)

	// Its member is failed over and is to be replaced, which would drop an index that has no twin.
	f.Patch("couchbaseclusters/db", "spec: {cluster: {indexer: {numReplica: 0}}}")
	f.settle()
	admin.query(t, "CREATE INDEX single ON default(age)")
	f.awaitCondition(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonLosesIndex, "default.single")
	f.site.Inject(func(faults *couchbasesim.Faults) { faults.MayAbandon = true })
	f.power(false, own[0])
	f.awaitHealth("db-0000", v1alpha1.HealthFailedOver)
	f.edit(func(s *spec) { s.Servers[0].Name, s.Servers[0].ServerGroups = "moved", zones })
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonIndexAtRisk, "db-0000", "default.single")
	f.power(true, own[0])
	f.expectMembers(f.settle(), "db-0003", "db-0004", "db-0005")
	framework.Check(t, framework.Contains(string(f.rest("db-0003").call(t, http.MethodGet, "/indexStatus", nil)), "single"))

	f.edit(func(s *spec) {
		s.Servers[0].Name, s.Servers[0].Services = "bare", []v1alpha1.Service{v1alpha1.ServiceData}
	})
	f.awaitCondition(v1alpha1.ConditionReady, membership.ReasonIndexAtRisk, "no member", "default.single")
}
