package framework

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Equal marks the test as failed unless got is want.
func Equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// Contains returns an error unless text has every fragment.
func Contains(text string, fragments ...string) error {
	for _, fragment := range fragments {
		if !strings.Contains(text, fragment) {
			return fmt.Errorf("want %q in:\n%s", fragment, text)
		}
	}
	return nil
}

// HasCondition returns an error unless a condition describes that generation, has the reason,
// and has every fragment in its message.
func HasCondition(conditions []metav1.Condition, generation int64, kind, reason string, fragments ...string) error {
	condition := meta.FindStatusCondition(conditions, kind)
	if condition == nil || condition.Reason != reason || condition.ObservedGeneration != generation {
		return fmt.Errorf("want %s with reason %s at generation %d, have %+v", kind, reason, generation, conditions)
	}
	return Contains(condition.Message, fragments...)
}
