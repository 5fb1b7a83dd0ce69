package agent

import (
	"context"
	"encoding/json"
	"net"
	"path/filepath"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/internal/varnish/warm"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// warmDir is in the VCL directory, which varnishd sees and which outlives the containers.
const warmDir = ".zonewise+warm-start"

// logRecordLength lets varnishd's log hold a long URL whole. Its default is 255 bytes.
const logRecordLength = "4084"

func (a *agent) newWarmCache(ctx context.Context, running *sync.WaitGroup) *warm.Cache {
	host, _, _ := net.SplitHostPort(a.config.VarnishAddress) // connecting reports a bad address
	cache := warm.New(ctx, running, warm.Config{
		Dir: filepath.Join(a.config.VCLDir, warmDir), Pod: a.config.PodName, VarnishHost: host, VarnishWorkdir: a.config.VarnishWorkdir,
		Secret: a.purger.secret, Peers: a.purger.peers, Behind: a.purger.broadcaster.Behind,
		Changed: func() { a.traffic.Add(followKey) },
	})
	gauge := func(name, help string, labels prometheus.Labels, value func() float64) {
		a.metrics.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}, value))
	}
	for _, phase := range []v1alpha1.WarmStartPhase{v1alpha1.WarmStartCopying, v1alpha1.WarmStartAsking, v1alpha1.WarmStartDone} {
		gauge("zonewise_agent_warm_start_phase", "1 for the phase of the pod's last warm start.", prometheus.Labels{"phase": string(phase)}, func() float64 {
			if cache.Progress().Phase == phase {
				return 1
			}
			return 0
		})
	}
	gauge("zonewise_agent_warm_start_offered_objects", "Objects that the peer with the most offered to that start.", nil, func() float64 { return float64(cache.Progress().Offered) })
	gauge("zonewise_agent_warm_start_copied_objects", "Objects that the start has copied.", nil, func() float64 { return float64(cache.Progress().Copied) })
	gauge("zonewise_agent_warm_start_keys", "Entries in the list of objects that this pod keeps for new ones.", nil, func() float64 { return float64(cache.Keys()) })
	return cache
}

// noticeEmptyCache prepares a warm start for a child of varnishd that is new, or yet to start.
func (a *agent) noticeEmptyCache(ctx context.Context, s *snapshot) {
	if !a.cacheLost && a.varnishd.running && a.warm.Known() {
		return
	}
	a.cacheLost = false
	if err := a.warm.Emptied(s.view, s.cluster.Spec.WarmStart); err != nil {
		klog.FromContext(ctx).Error(err, "Cannot prepare a warm start")
	}
}

// addWarmStart follows addStamps. Once varnishd serves that VCL, the caller must call served.
func (a *agent) addWarmStart(ctx context.Context, rendered *vcl.Rendered, s *snapshot) (served func(), err error) {
	v, spec := a.varnishd, s.cluster.Spec.WarmStart
	if !rendered.IncludesLibrary() || !v.traits.AtLeast(7, 1) || !ptr.Deref(spec.Enabled, !rendered.Invalidates()) {
		return func() {
			if err := a.warm.Off(); err != nil {
				klog.FromContext(ctx).Error(err, "Cannot remove the list of cached objects")
			}
		}, nil
	}
	if v.traits.ShortLogRecords {
		if err := v.setParam(ctx, "vsl_reclen", logRecordLength); err != nil {
			return nil, err
		}
		v.traits.ShortLogRecords = false
	}
	headers, err := rendered.AddWarmStart(a.warm.Rules())
	return func() { a.warm.Serving(headers, spec) }, err
}

// readWarmStartTraits completes readTraits.
func (v *varnishd) readWarmStartTraits(ctx context.Context, traits *vcl.Varnishd) (err error) {
	var restarts, records admin.Param
	if restarts, err = v.Param(ctx, "max_restarts"); err == nil {
		records, err = v.Param(ctx, "vsl_reclen")
	}
	traits.FewRestarts, traits.ShortLogRecords = len(restarts.Value) == 1 && restarts.Value < "4", isDefault(records)
	return err
}

// warmStartAnnotation returns "" if there has been no warm start.
func (a *agent) warmStartAnnotation() string {
	progress := a.warm.Progress()
	if progress.Phase == "" {
		return ""
	}
	text, _ := json.Marshal(progress) // it has only strings and numbers
	return string(text)
}
