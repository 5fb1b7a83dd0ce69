package vpa

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller"
)

// The reasons of Events about writes. Package sizing has those about decisions.
const (
	ReasonWriteRefused = "VPAWriteRefused"
	ReasonWriteAltered = "VPAWriteAltered"
)

func (l *loop) sync(ctx context.Context, key cache.ObjectName) error {
	s := l.snapshot(key.Namespace, refOf(key))
	s.Defaults = l.options.Defaults
	if s.Workload == nil {
		l.pools.release(key)
		l.memos.Delete(key)
		plan := sizing.Decide(&s.Input)
		return l.remove(ctx, s, &plan)
	}
	s.Pool = l.pools.get(key, s.Workload.PoolKey())
	plan := sizing.Decide(&s.Input)
	logDecision(ctx, &plan)

	last := l.memos.load(key, s.Workload.UID)
	next := memo{workload: s.Workload.UID, warnings: plan.Warnings}
	err := l.remove(ctx, s, &plan)
	if change := plan.Change(); change != "" {
		var writeErr error
		if next.altered = last.altered; !last.altered.repeats(&plan) {
			next.altered, writeErr = l.write(ctx, s, &plan, change)
		}
		err = errors.Join(err, writeErr)
	}

	if next.altered != nil {
		next.warnings = append(next.warnings, outcome.Outcome{Reason: ReasonWriteAltered, Message: fmt.Sprintf(
			"VPA %s was stored with changes that zonewise did not ask for, so its caps may not fit. Look for a mutating webhook or policy on VPAs.", plan.Name)})
	}
	if refused(err) {
		next.warnings = append(next.warnings, outcome.Outcome{Reason: ReasonWriteRefused, Message: fmt.Sprintf("%.1000s", err)})
	}
	for _, warning := range next.warnings {
		if !slices.Contains(last.warnings, warning) {
			l.warn(ctx, s, warning)
		}
	}
	l.memos.store(key, next)
	return err
}

// refused reports whether err is an answer that someone should read, not a race or an outage.
func refused(err error) bool {
	var status apierrors.APIStatus
	return errors.As(err, &status) && !controller.IsStale(err) && !apierrors.IsTooManyRequests(err)
}

// warn puts an Event on the object that people annotate: the workload, or its VarnishCluster.
func (l *loop) warn(ctx context.Context, s *snapshot, warning outcome.Outcome) {
	if l.options.DryRun {
		klog.FromContext(ctx).Info("Would warn", "reason", warning.Reason, "message", warning.Message)
		return
	}
	about, uid := s.Workload.Ref, s.Workload.UID
	if s.VarnishCluster != nil {
		about, uid = s.Workload.Target(), s.VarnishCluster.UID
	}
	klog.FromContext(ctx).V(2).Info("Warning", "reason", warning.Reason, "message", warning.Message)
	l.recorder.Event(&corev1.ObjectReference{APIVersion: about.APIVersion(), Kind: about.Kind, Namespace: s.NamespaceName, Name: about.Name, UID: uid},
		corev1.EventTypeWarning, warning.Reason, warning.Message)
}

func logDecision(ctx context.Context, plan *sizing.Plan) {
	logger := klog.FromContext(ctx).V(4)
	switch {
	case !logger.Enabled():
	case plan.Unserved != "":
		logger.Info("Serving no VPA", "reason", plan.Unserved)
	default:
		logger.Info("Planned VPA", "vpa", plan.Name, "mode", plan.Policy.Mode, "modeReason", plan.Settings.ModeReason,
			"cpuNode", plan.Budgets[sizing.CPU].Node.Name, "memoryNode", plan.Budgets[sizing.Memory].Node.Name,
			"caps", plan.Policy.Caps(), "notes", plan.Notes, "change", plan.Change())
	}
}

// memo is what one sync of a workload tells the next. Losing it costs a repeated Event or one idle write.
type memo struct {
	workload types.UID
	warnings []outcome.Outcome
	altered  *alteration
}

// alteration is a write that the API server stored differently. Sending it again would never end.
type alteration struct {
	asked  sizing.Policy
	stored *sizing.Autoscaler
}

func (a *alteration) repeats(plan *sizing.Plan) bool {
	return a != nil && plan.Live != nil && plan.Policy.Differs(a.asked) == "" && reflect.DeepEqual(plan.Live, a.stored)
}

// memos holds only the memos that say something, which few do.
type memos struct{ sync.Map }

func (m *memos) load(key cache.ObjectName, workload types.UID) memo {
	if stored, ok := m.Load(key); ok && stored.(memo).workload == workload {
		return stored.(memo)
	}
	return memo{}
}

func (m *memos) store(key cache.ObjectName, value memo) {
	if len(value.warnings) == 0 {
		m.Delete(key)
	} else {
		m.Store(key, value)
	}
}
