package vpa

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	"github.com/zonewise/zonewise/pkg/controller"
)

// The reasons of Events about writes. Package sizing has those about decisions.
const (
	ReasonWriteRefused = "VPAWriteRefused"
	ReasonWriteAltered = "VPAWriteAltered"
)

func (c *vpaController) syncWorkload(ctx context.Context, key snapshot.Key) error {
	s := c.view.Snapshot(key, c.options.Defaults, c.pools)
	plan := sizing.Decide(&s.Input)
	errs := c.deleteUnused(ctx, s, &plan)
	if s.Workload == nil {
		c.warned.replace(key, "", nil)
		return errs.Err()
	}
	logDecision(ctx, &plan)

	warnings := plan.Warnings
	altered, err := c.write(ctx, s, &plan)
	if errs.Record(err); altered {
		warnings = append(warnings, outcome.New(ReasonWriteAltered,
			"VPA %s was stored with changes that zonewise did not ask for, so its caps may not fit. Look for a mutating webhook or policy on VPAs.", plan.Name))
	}
	// An internal error is what a webhook that cannot be reached causes.
	if err = errs.Err(); controller.IsRefused(err) || apierrors.IsInternalError(err) {
		warnings = append(warnings, outcome.Outcome{Reason: ReasonWriteRefused, Message: err.Error()})
	}

	// Events go on the object that people annotate: the workload, or its VarnishCluster.
	about, uid := s.Workload.Ref, s.Workload.UID
	if s.VarnishCluster != nil {
		about, uid = s.Workload.Target(), s.VarnishCluster.UID
	}
	for _, warning := range c.warned.replace(key, s.Workload.UID, warnings) {
		c.warn(ctx, &corev1.ObjectReference{APIVersion: about.APIVersion(), Kind: about.Kind, Namespace: key.Namespace, Name: about.Name, UID: uid}, warning)
	}
	return err
}

func (c *vpaController) syncVPA(ctx context.Context, key cache.ObjectName) error {
	vpa, exists := c.view.VPAs.Get(key.Namespace, key.Name)
	if exists && vpa.Value.Invalid != nil {
		about := &corev1.ObjectReference{APIVersion: vpav1.SchemeGroupVersion.String(), Kind: c.view.VPAs.Kind(), Namespace: vpa.Namespace, Name: vpa.Name, UID: vpa.UID}
		c.warn(ctx, about, controller.Explain(vpa.Value.Invalid, ""))
	}
	if exists && c.hasUnknownTarget(vpa) {
		return c.syncWorkload(ctx, snapshot.Key{Namespace: vpa.Namespace, Ref: *vpa.Value.Serves})
	}
	return nil
}

func (c *vpaController) warn(ctx context.Context, about *corev1.ObjectReference, warning outcome.Outcome) {
	if c.options.DryRun {
		klog.FromContext(ctx).Info("Would warn", "reason", warning.Reason, "message", warning.Message)
		return
	}
	klog.FromContext(ctx).V(2).Info("Warning", "reason", warning.Reason, "message", warning.Message)
	c.Recorder.Event(about, corev1.EventTypeWarning, warning.Reason, outcome.Truncate(warning.Message))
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

// sentWarnings keeps a workload's warnings from being sent again by each sync. Few workloads have any.
type sentWarnings struct{ byKey sync.Map }

type workloadWarnings struct {
	uid      types.UID
	warnings []outcome.Outcome
}

// replace remembers a workload's current warnings, and returns those that are new.
func (s *sentWarnings) replace(key snapshot.Key, uid types.UID, warnings []outcome.Outcome) []outcome.Outcome {
	if len(warnings) == 0 {
		s.byKey.Delete(key)
		return nil
	}
	value, _ := s.byKey.Swap(key, workloadWarnings{uid, warnings})
	last, _ := value.(workloadWarnings)
	return slices.DeleteFunc(slices.Clone(warnings), func(w outcome.Outcome) bool { return last.uid == uid && slices.Contains(last.warnings, w) })
}
