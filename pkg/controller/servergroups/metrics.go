package servergroups

import (
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

var (
	conditionFalse = prometheus.NewDesc("zonewise_couchbase_condition_false",
		"1 for each condition of a CouchbaseCluster that is false.", []string{"namespace", "name", "condition", "reason"}, nil)
	desiredMembers = prometheus.NewDesc("zonewise_couchbase_members_desired",
		"Members that a CouchbaseCluster's spec asks for.", []string{"namespace", "name"}, nil)
	readyMembers = prometheus.NewDesc("zonewise_couchbase_members_ready",
		"Active, healthy members of a CouchbaseCluster, by class and server group.", []string{"namespace", "name", "class", "group"}, nil)
)

// collector reads the cache at each scrape, so a series cannot outlive its cluster.
type collector struct {
	clusters *controller.Cache[*v1alpha1.CouchbaseCluster]
}

func (collector) Describe(out chan<- *prometheus.Desc) {
	out <- conditionFalse
	out <- desiredMembers
	out <- readyMembers
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	for _, cluster := range c.clusters.List() {
		gauge := func(desc *prometheus.Desc, value int32, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{cluster.Namespace, cluster.Name}, labels...)...)
		}
		gauge(desiredMembers, cluster.Status.Size)
		for _, class := range cluster.Status.Classes {
			for _, group := range class.Groups {
				gauge(readyMembers, group.Ready, class.Name, group.Name)
			}
		}
		for _, condition := range cluster.Status.Conditions {
			if condition.Status == metav1.ConditionFalse {
				gauge(conditionFalse, 1, condition.Type, condition.Reason)
			}
		}
	}
}
