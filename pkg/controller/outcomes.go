package controller

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/outcome"
)

// The reasons for which a sync of any kind can fail. docs/troubleshooting.md has an entry for each.
const (
	ReasonInvalidField      = "InvalidField"
	ReasonWaitingForRestore = "WaitingForRestore"
	ReasonRefused           = "Refused"
	ReasonWriteFailed       = "WriteFailed"
)

// ErrStale says that a decision rested on a cache that was behind the server.
var ErrStale = errors.New("the cache is behind the API server")

// IsStale reports whether err only means that a cache was behind the server. Such an error
// is worth a retry, but no Event and no condition.
func IsStale(err error) bool {
	return errors.Is(err, ErrStale) || apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err)
}

// IsRefused reports whether the API server rejected a request, and will until someone acts.
func IsRefused(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) || IsStale(err) || apierrors.IsTooManyRequests(err) {
		return false
	}
	return status.Status().Code >= http.StatusBadRequest && status.Status().Code < http.StatusInternalServerError
}

// Errors collects the failures of a sync that goes on past them.
type Errors []error

// Record keeps err, and reports whether the step succeeded.
func (e *Errors) Record(err error) (succeeded bool) {
	if err != nil {
		*e = append(*e, err)
	}
	return err == nil
}

// Err joins the first few failures and counts the others. It is stale only if they all are.
func (e Errors) Err() error {
	const shown = 5
	switch failures := slices.DeleteFunc(slices.Clone(e), func(err error) bool { return err == nil || IsStale(err) }); {
	case len(failures) == 0:
		return errors.Join(e...)
	case len(failures) > shown:
		return fmt.Errorf("%w (and %d more)", errors.Join(failures[:shown]...), len(failures)-shown)
	default:
		return errors.Join(failures...)
	}
}

// Explain gives a failure its reason. Each kind has its own name for that of a NotOwnedError.
func Explain(err error, reasonNotOwned string) outcome.Outcome {
	reason := ReasonWriteFailed
	if known, ok := errors.AsType[outcome.Outcome](err); ok {
		reason = known.Reason
	} else if _, ok := errors.AsType[*NotOwnedError](err); ok {
		reason = reasonNotOwned
	} else if IsRefused(err) {
		reason = ReasonRefused
	}
	return outcome.Outcome{Reason: reason, Message: outcome.Truncate(err.Error())}
}

// SetConditions sets conditions that describe the given generation.
func SetConditions(conditions *[]metav1.Condition, generation int64, changed ...metav1.Condition) {
	for _, condition := range changed {
		condition.ObservedGeneration = generation
		meta.SetStatusCondition(conditions, condition)
	}
}

// ReportConditions logs each condition whose reason has changed, and emits an Event of the type
// that eventType returns for it, unless that is "".
func ReportConditions(ctx context.Context, recorder record.EventRecorder, obj runtime.Object, before, after []metav1.Condition, eventType func(metav1.Condition) string) {
	for _, condition := range after {
		if was := meta.FindStatusCondition(before, condition.Type); was != nil && was.Reason == condition.Reason {
			continue
		}
		klog.FromContext(ctx).V(2).Info("Condition changed", "type", condition.Type, "status", condition.Status, "reason", condition.Reason, "message", condition.Message)
		if kind := eventType(condition); kind != "" {
			recorder.Event(obj, kind, condition.Reason, condition.Message)
		}
	}
}
