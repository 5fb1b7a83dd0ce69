package agent

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/pkg/weights"
)

// reportDelay merges a burst of changes into one write.
const reportDelay = 100 * time.Millisecond

// maxWarnings is as many Events as the recorder lets through in a burst.
const maxWarnings = 25

// report is what the agent has to say about its pod.
type report struct {
	// annotations holds "" for each one that must be absent. Others' are not in it.
	annotations map[string]string
	// errorReason is the Event reason for the VCL error, if there is one.
	errorReason string
}

// publish hands the outcome of a sync to the reporter and the metrics.
func (a *agent) publish(ctx context.Context, s *snapshot) {
	w, serving := s.view.Weights(), weights.Total(backends.CountByZone(s.view.Backends))
	if a.active != nil && a.weights != nil {
		w = *a.weights // new ones may still be waiting for their compile
	}
	r := &report{annotations: map[string]string{
		v1alpha1.AnnotationFetchRate:      a.meter.follow(s, a.active, a.warm.Rules().Lenders),
		v1alpha1.AnnotationLocalWeight:    fmt.Sprintf("%f", float64(w.Local)),
		v1alpha1.AnnotationRemoteWeight:   fmt.Sprintf("%f", float64(w.Remote)),
		v1alpha1.AnnotationBackends:       strconv.Itoa(serving),
		v1alpha1.AnnotationEjected:        describeEjected(s.view),
		v1alpha1.AnnotationBackendProblem: outcome.Truncate(s.backendProblem),
		v1alpha1.AnnotationWarmStart:      a.warmStartAnnotation(),
	}}
	if a.active != nil {
		r.annotations[v1alpha1.AnnotationConfigMapVersion] = a.good.resourceVersion
		r.annotations[v1alpha1.AnnotationVCLVersion] = outcome.Truncate(a.good.userVersion)
		r.annotations[v1alpha1.AnnotationActiveVCL] = a.active.Name
	}
	// Until the latest VCL has been tried, what the pod says of errors stays as it is.
	if failure := a.vclError(s); failure.Reason != "" {
		r.annotations[v1alpha1.AnnotationVCLError], r.errorReason = outcome.Truncate(failure.Message), failure.Reason
		if a.active == nil {
			a.setUnready(failure.Message)
		}
	} else if a.active != nil && a.latest == a.good {
		r.annotations[v1alpha1.AnnotationVCLError] = ""
	}
	klog.FromContext(ctx).V(4).Info("Decided weights", "local", w.Local, "remote", w.Remote, "reason", w.Reason, "backends", serving)
	a.metrics.observe(s.view, w, r.errorReason != "")
	a.metrics.clientCrossZone.Set(weights.ClientCrossZone(s.cluster.TrafficDistribution(), topology.Zones(a.inputs.nodes.List("")), backends.CountByZone(s.view.Peers)))
	a.reporter.wanted.Store(r)
	a.reporter.wake(reportDelay)
}

// vclError returns why the ConfigMap's VCL is not served if a person needs to know, and else zero.
func (a *agent) vclError(s *snapshot) outcome.Outcome {
	switch {
	case a.varnishd.problem != "":
		return outcome.Outcome{Reason: reasonReload, Message: a.varnishd.problem}
	case s.configMapProblem != "":
		return outcome.Outcome{Reason: reasonInvalidConfigMap, Message: s.configMapProblem}
	case a.latest != nil:
		return a.latest.failure
	}
	return outcome.Outcome{}
}

// reporter writes reports to the agent's own pod.
type reporter struct {
	config   Config
	api      *clients
	inputs   *inputs
	recorder record.EventRecorder
	wake     func(time.Duration)
	wanted   atomic.Pointer[report]
	// warned holds the message of the last Event about each annotation.
	warned map[string]string
	// warnings wait here until the cluster that they are about is known.
	warnings chan outcome.Outcome
}

func newReporter(ctx context.Context, config Config, api *clients, in *inputs, wake func(time.Duration)) *reporter {
	events := record.NewBroadcaster(record.WithContext(ctx))
	events.StartRecordingToSink(eventSink{ctx, api.core})
	in.self.OnChange(ctx, func(_, _ *corev1.Pod) { wake(reportDelay) })
	return &reporter{
		config: config, api: api, inputs: in, wake: wake, warned: map[string]string{}, warnings: make(chan outcome.Outcome, maxWarnings),
		recorder: events.NewRecorder(api.scheme, corev1.EventSource{Component: component, Host: config.NodeName}),
	}
}

// warnOnce emits an Event about something that has happened and leaves no state behind.
func (r *reporter) warnOnce(warning outcome.Outcome) {
	select {
	case r.warnings <- warning:
		r.wake(0)
	default:
	}
}

func (r *reporter) sync(ctx context.Context) error {
	for vc, known := r.inputs.ownCluster(); known && len(r.warnings) > 0; {
		warning := <-r.warnings
		r.recorder.Eventf(vc, corev1.EventTypeWarning, warning.Reason, "%s: %s", r.config.PodName, outcome.Truncate(warning.Message))
	}
	wanted := r.wanted.Load()
	pod, found := r.inputs.ownPod()
	if wanted == nil || !found {
		return nil
	}
	changes := map[string]*string{}
	for key, value := range wanted.annotations {
		switch have, present := pod.Annotations[key]; {
		case value == "" && present:
			changes[key] = nil
		case value != have:
			changes[key] = &value
		}
	}
	r.warn(changes, v1alpha1.AnnotationVCLError, wanted.errorReason)
	r.warn(changes, v1alpha1.AnnotationBackendProblem, reasonBackendIgnored)
	if len(changes) == 0 {
		return nil
	}

	// The UID keeps the patch off a successor with the same name.
	type metadata struct {
		UID         types.UID          `json:"uid"`
		Annotations map[string]*string `json:"annotations"`
	}
	patch, err := json.Marshal(map[string]metadata{"metadata": {pod.UID, changes}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	patched, err := r.api.pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: controller.FieldManager + "-agent"})
	if err != nil {
		return fmt.Errorf("annotate the own pod: %w", err)
	}
	r.inputs.self.Assume(patched)
	return nil
}

// warn emits an Event for a message that is new to the pod, once however often the patch fails.
func (r *reporter) warn(changes map[string]*string, annotation, reason string) {
	message := changes[annotation]
	if message == nil {
		delete(r.warned, annotation)
		return
	}
	if vc, ok := r.inputs.ownCluster(); ok && r.warned[annotation] != *message {
		r.warned[annotation] = *message
		r.recorder.Eventf(vc, corev1.EventTypeWarning, reason, "%s: %s", r.config.PodName, *message)
	}
}
