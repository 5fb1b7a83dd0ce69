package controller

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// OwnerCheck fails unless the server still has an owner, and is not deleting it. A cache cannot
// tell: after "kubectl delete --cascade=orphan" it may show the orphans before the deletion,
// and a reference to the owner would then have them collected.
type OwnerCheck func(ctx context.Context, namespace string, owner *metav1.OwnerReference) error

// NewOwnerCheck returns the check for the kind that client reads.
func NewOwnerCheck[T Object, C Client[T]](client func(namespace string) C) OwnerCheck {
	return func(ctx context.Context, namespace string, owner *metav1.OwnerReference) error {
		live, err := client(namespace).Get(ctx, owner.Name, metav1.GetOptions{})
		if err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("get %s %s: %w", owner.Kind, owner.Name, err)
		}
		if err != nil || live.GetUID() != owner.UID || live.GetDeletionTimestamp() != nil {
			return apierrors.NewConflict(schema.GroupResource{Resource: owner.Kind}, owner.Name, errors.New("it has been deleted"))
		}
		return nil
	}
}
