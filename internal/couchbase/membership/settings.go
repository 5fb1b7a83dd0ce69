package membership

import (
	"cmp"
	"reflect"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/zonewise/zonewise/internal/couchbase"
)

// maxAutoFailovers is the highest maxCount that the server accepts.
const maxAutoFailovers = 100

// planSettings puts right the settings that differ from the spec.
func (d *decision) planSettings() {
	if want := d.settings(); !reflect.DeepEqual(want, d.Server.Pool.Settings) {
		d.steps = append(d.steps, Step{Action: Configure, Settings: want})
	}
	if want := d.autoFailover(); want != d.Server.AutoFailover {
		d.steps = append(d.steps, Step{Action: SetAutoFailover, AutoFailover: want})
	}
	if want := d.Cluster.Spec.Cluster.Indexer.NumReplica; want != nil && *want != d.Server.IndexSettings.Replicas {
		d.steps = append(d.steps, Step{Action: ConfigureIndexer, IndexSettings: couchbase.IndexSettings{Replicas: *want}})
	}
}

func mib(quantity *resource.Quantity) int64 { return quantity.Value() >> 20 }

func (d *decision) settings() couchbase.Settings {
	spec := &d.Cluster.Spec.Cluster
	want := couchbase.Settings{
		ClusterName: cmp.Or(spec.ClusterName, d.Cluster.Name),
		DataQuota:   mib(spec.DataServiceMemoryQuota), IndexQuota: mib(spec.IndexServiceMemoryQuota),
		SearchQuota: mib(spec.SearchServiceMemoryQuota), EventingQuota: mib(spec.EventingServiceMemoryQuota),
		AnalyticsQuota: mib(spec.AnalyticsServiceMemoryQuota),
	}
	if d.Server != nil {
		want.QueryQuota = d.Server.Pool.QueryQuota
	}
	if want.QueryQuota != nil && spec.QueryServiceMemoryQuota != nil {
		want.QueryQuota = new(mib(spec.QueryServiceMemoryQuota))
	}
	return want
}

// autoFailover starts from the server's settings, so that what we do not set compares equal.
func (d *decision) autoFailover() couchbase.AutoFailover {
	spec, want := &d.Cluster.Spec.Cluster, d.Server.AutoFailover
	want.Enabled, want.Timeout = true, int(spec.AutoFailoverTimeout.Seconds())
	if want.DiskIssues.Enabled = spec.AutoFailoverOnDataDiskIssues; want.DiskIssues.Enabled {
		want.DiskIssues.TimePeriod = int(spec.AutoFailoverOnDataDiskIssuesTimePeriod.Seconds())
	}
	if want.MaxCount != 0 {
		want.MaxCount = cmp.Or(int(spec.AutoFailoverMaxCount), min(d.largestGroup(), maxAutoFailovers))
	}
	return want
}

// largestGroup returns the most members that one zone's failure takes, or 1 without groups.
func (d *decision) largestGroup() int {
	largest, sizes := 1, map[string]int{}
	for _, m := range d.members {
		if m.Group != "" && !m.removed() {
			sizes[m.Group]++
			largest = max(largest, sizes[m.Group])
		}
	}
	return largest
}
