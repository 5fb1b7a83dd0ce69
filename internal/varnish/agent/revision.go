package agent

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// The reasons of the agent's Warning Events.
const (
	reasonInvalidConfigMap = "InvalidVCLConfigMap"
	reasonCompilation      = "VCLCompilationError"
	reasonReload           = "ReloadError"
	reasonBackendIgnored   = "BackendIgnored"
	reasonChildRestarted   = "VarnishRestarted"
)

// A broken VCL is tried again, because the cause may be a pod, a host name or a full disk.
const minRetry, maxRetry = time.Second, 30 * time.Second

// revision is one content of the ConfigMap.
type revision struct {
	source vcl.Source
	// resourceVersion and userVersion are those of the newest ConfigMap with this content.
	resourceVersion, userVersion string

	// failure is why the last attempt failed, or zero. The next comes with any change after
	// notBefore, and otherwise after backoff.
	failure   outcome.Outcome
	notBefore time.Time
	backoff   time.Duration
}

// fail leaves varnishd and the worker free for traffic at least nine tenths of the time.
func (r *revision) fail(failure outcome.Outcome, took time.Duration) {
	r.failure = failure
	r.notBefore = time.Now().Add(max(minRetry, 10*took))
	r.backoff = min(max(2*r.backoff, minRetry), maxRetry)
}

// track makes a.latest the revision of configMap.
func (a *agent) track(configMap *corev1.ConfigMap, entrypoint string) {
	switch source := vcl.FromConfigMap(configMap, entrypoint); {
	case a.latest != nil && a.latest.source.Equal(source):
	case a.good != nil && a.good.source.Equal(source):
		a.latest = a.good
	default:
		a.latest = &revision{source: source}
	}
	a.latest.resourceVersion, a.latest.userVersion = configMap.ResourceVersion, configMap.Annotations[v1alpha1.AnnotationVCLVersion]
}
