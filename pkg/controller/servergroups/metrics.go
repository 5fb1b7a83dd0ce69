package servergroups

import (
	"github.com/prometheus/client_golang/prometheus"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/controller/loop"
)

var (
	conditionFalse = prometheus.NewDesc("zonewise_couchbase_condition_false",
		"1 for each condition of a CouchbaseCluster that is false.", loop.ConditionLabels, nil)
	desiredMembers = prometheus.NewDesc("zonewise_couchbase_members_desired",
		"Members that a CouchbaseCluster's spec asks for.", []string{"namespace", "name"}, nil)
	readyMembers = prometheus.NewDesc("zonewise_couchbase_members_ready",
		"Active, healthy members of a CouchbaseCluster, by class and server group.", []string{"namespace", "name", "class", "group"}, nil)
)

func (c *couchbaseController) collect(out chan<- prometheus.Metric) {
	for _, cluster := range c.clusters.List(metav1.NamespaceAll) {
		gauge := func(desc *prometheus.Desc, value int32, labels ...string) {
			out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), append([]string{cluster.Namespace, cluster.Name}, labels...)...)
		}
		gauge(desiredMembers, cluster.Status.Size)
		for _, class := range cluster.Status.Classes {
			for _, group := range class.Groups {
				gauge(readyMembers, group.Ready, class.Name, group.Name)
			}
		}
		loop.CollectFalseConditions(out, conditionFalse, cluster, cluster.Status.Conditions)
	}
}
