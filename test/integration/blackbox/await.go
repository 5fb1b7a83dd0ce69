package blackbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/test/framework"
)

// Await waits until an object exists and passes the checks.
func (n Tenant) Await(ref string, checks ...func(*Object) error) (obj *Object) {
	n.Helper()
	framework.Eventually(n, func() (err error) {
		if obj, err = n.TryGet(ref); err != nil {
			return err
		}
		for _, check := range checks {
			if err := check(obj); err != nil {
				return fmt.Errorf("%s: %w", ref, err)
			}
		}
		return nil
	})
	return obj
}

// AwaitGone waits until an object does not exist.
func (n Tenant) AwaitGone(ref string) {
	n.Helper()
	framework.Eventually(n, func() error {
		if _, err := n.TryGet(ref); !apierrors.IsNotFound(err) {
			return cmp.Or(err, fmt.Errorf("%s is still there", ref))
		}
		return nil
	})
}

// Ready checks that a cluster is ready at its current generation.
var Ready = Condition("Ready", metav1.ConditionTrue, "", "")

// Condition checks a condition at the current generation. An empty reason stands for any.
func Condition(kind string, status metav1.ConditionStatus, reason, fragment string) func(*Object) error {
	return func(obj *Object) error {
		var conditions []metav1.Condition
		if err := json.Unmarshal([]byte(Field(obj, "status.conditions")), &conditions); err != nil {
			return err
		}
		got := meta.FindStatusCondition(conditions, kind)
		if got == nil {
			return fmt.Errorf("there is no condition %s", kind)
		}
		matches := got.Status == status && cmp.Or(reason, got.Reason) == got.Reason && strings.Contains(got.Message, fragment)
		if !matches || got.ObservedGeneration != obj.GetGeneration() {
			return fmt.Errorf("%s is %s (%s: %s) at generation %d, want %s (%s: %s) at %d",
				kind, got.Status, got.Reason, got.Message, got.ObservedGeneration, status, reason, fragment, obj.GetGeneration())
		}
		return nil
	}
}

// Has checks the JSON at a path.
func Has(path, want string) func(*Object) error {
	return func(obj *Object) error {
		if got := Field(obj, path); got != want {
			return fmt.Errorf("%s is %s, want %s", path, got, want)
		}
		return nil
	}
}

// Observed checks that the status describes the current spec.
func Observed(obj *Object) error {
	return Has("status.observedGeneration", fmt.Sprint(obj.GetGeneration()))(obj)
}

// HasInventory checks that the operator has recorded what a restore must bring back.
func HasInventory(obj *Object) error {
	if obj.GetAnnotations()["zonewise.io/inventory"] == "" {
		return errors.New("it has no inventory")
	}
	return nil
}

// OwnedBy checks for a reference to an owner.
func OwnedBy(owner *Object) func(*Object) error {
	return func(obj *Object) error {
		for _, ref := range obj.GetOwnerReferences() {
			if ref.UID == owner.GetUID() {
				return nil
			}
		}
		return fmt.Errorf("%s is not among its owners, %s", Ref(owner), Field(obj, "metadata.ownerReferences"))
	}
}
