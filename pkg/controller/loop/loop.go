// Package loop is the contract between the operator's process and its loops.
package loop

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/record"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/generated/informers/externalversions"
)

// Loop is one of the operator's controllers.
type Loop struct {
	// Name is the loop's name in --controllers.
	Name string
	// Resource is the custom resource that the loop cannot run without.
	Resource schema.GroupVersionResource
	// Optional are the custom resources that it uses while they are served.
	Optional []schema.GroupVersionResource
	// Run runs the loop until ctx ends. It is called again if Resource goes and returns, so it
	// must leave no handler or metric behind.
	Run func(ctx context.Context, env Env) error
}

// Env is what the process gives each loop.
type Env struct {
	// The clients send no write once the loop's Lease may have passed to another replica.
	*clients.Set
	// Fence makes another transport behave likewise.
	Fence func(http.RoundTripper) http.RoundTripper
	// Nodes and Discovery are shared by all loops. Nodes is synced before any starts.
	Nodes     *controller.Cache[*corev1.Node]
	Discovery *Discovery
	Recorder  record.EventRecorder
	Metrics   prometheus.Registerer
	Health    *Health
}

// KubeInformers returns a new factory for the objects that a label selector picks.
func (e Env) KubeInformers(selector string) informers.SharedInformerFactory {
	return informers.NewSharedInformerFactoryWithOptions(e.Kube, 0, informers.WithTweakListOptions(controller.ListOptions(metav1.ListOptions{LabelSelector: selector})))
}

// ZonewiseInformers returns a new factory for our own kinds.
func (e Env) ZonewiseInformers() externalversions.SharedInformerFactory {
	return externalversions.NewSharedInformerFactoryWithOptions(e.Zonewise, 0, externalversions.WithTweakListOptions(controller.ListOptions(metav1.ListOptions{})))
}

// RunWhenSynced waits for the started caches, and then runs runner until ctx ends.
func (e Env) RunWhenSynced(ctx context.Context, runner *controller.Runner, caches ...controller.Informer) {
	if e.Health.WaitForSync(ctx, caches...) {
		e.Health.Set(ctx, Running)
	}
	runner.Run(ctx)
}

// Collect has collect called at each scrape, so that a series cannot outlive its object.
func (e Env) Collect(collect func(chan<- prometheus.Metric), descriptions ...*prometheus.Desc) (unregister func()) {
	c := &collector{collect, descriptions}
	e.Metrics.MustRegister(c)
	return func() { e.Metrics.Unregister(c) }
}

type collector struct {
	collect      func(chan<- prometheus.Metric)
	descriptions []*prometheus.Desc
}

func (c *collector) Collect(out chan<- prometheus.Metric) { c.collect(out) }

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	for _, description := range c.descriptions {
		out <- description
	}
}

// ConditionLabels are the labels of a gauge for CollectFalseConditions.
var ConditionLabels = []string{"namespace", "name", "condition", "reason"}

// CollectFalseConditions emits a 1 for each of an object's conditions that is false.
func CollectFalseConditions(out chan<- prometheus.Metric, gauge *prometheus.Desc, obj metav1.Object, conditions []metav1.Condition) {
	for _, c := range conditions {
		if c.Status == metav1.ConditionFalse {
			out <- prometheus.MustNewConstMetric(gauge, prometheus.GaugeValue, 1, obj.GetNamespace(), obj.GetName(), c.Type, c.Reason)
		}
	}
}
