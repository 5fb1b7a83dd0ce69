package controller_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/pkg/controller"
	"github.com/zonewise/zonewise/test/framework"
)

// parent exists unless gone is set.
type parent struct{ gone bool }

func (parent) UID() types.UID { return "parent" }

func (p parent) Confirm(context.Context) error {
	if p.gone {
		return controller.ErrStale
	}
	return nil
}

func reference(uid types.UID, controls bool) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: string(uid), UID: uid, Controller: &controls}
}

type applierFixture struct {
	*framework.Fixture
	*controller.Applier[*corev1.Service]
	checked int
}

func newApplierFixture(t *testing.T) *applierFixture {
	f := &applierFixture{Fixture: cluster.NewFixture(t)}
	f.restart()
	return f
}

// restart makes an applier that remembers nothing.
func (f *applierFixture) restart() {
	kube := clientThrough(f.Faults.Wrap)
	f.Applier = controller.NewApplier(f.Context(), startServices(f.T, kube, f.Namespace), kube.CoreV1().Services, controller.Rules[*corev1.Service]{
		Selector: labels.Set{"owner": "shop"}.AsSelector(),
		Adoptable: func(live, desired metav1.Object) bool {
			return live.GetLabels()["owner"] == desired.GetLabels()["owner"]
		},
		Merge: func(live, desired *corev1.Service) { live.Spec = *desired.Spec.DeepCopy() },
	})
}

func (f *applierFixture) apply(owner parent) (*corev1.Service, error) {
	desired := newService(f.Namespace)
	desired.OwnerReferences = []metav1.OwnerReference{reference(owner.UID(), true)}
	return f.Applier.Apply(f.Context(), owner, desired)
}

// expectWrites checks the verbs of the writes since the last check.
func (f *applierFixture) expectWrites(want ...string) {
	f.Helper()
	var got []string
	for _, call := range f.Faults.Writes()[f.checked:] {
		got = append(got, call.Verb)
	}
	if f.checked += len(got); !slices.Equal(got, want) {
		f.Errorf("wrote %v, want %v", got, want)
	}
}

// edit changes the Service as someone else, and waits for the cache to show it.
func (f *applierFixture) edit(patch string) {
	edited := framework.Must(f.Kube.CoreV1().Services(f.Namespace).Patch(f.Context(), "web", types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(f)
	f.Until("the edit to show", func() bool {
		cached, ok := f.Cache.Get(f.Namespace, "web")
		return ok && cached.ResourceVersion == edited.ResourceVersion
	})
}

func TestApplyWritesOnlyForAChange(t *testing.T) {
	f := newApplierFixture(t)
	framework.Must(f.apply(parent{}))(t)
	framework.Must(f.apply(parent{}))(t)
	f.expectWrites("create")
	f.restart()
	framework.Must(f.apply(parent{}))(t)
	f.edit(`{"metadata":{"annotations":{"theirs":"stays"}}}`)
	framework.Must(f.apply(parent{}))(t)
	f.expectWrites()

	f.edit(`{"spec":{"selector":{"added":"goes"}}}`)
	if got := framework.Must(f.apply(parent{}))(t); len(got.Spec.Selector) != 1 || got.Annotations["theirs"] != "stays" {
		t.Errorf("got the selector %v and the annotations %v", got.Spec.Selector, got.Annotations)
	}
	f.expectWrites("update")
}

func TestWhatAWebhookChangesIsNotWrittenAgain(t *testing.T) {
	f := newApplierFixture(t)
	f.MutateObjects(t, f.Namespace, "services", `[{"op":"add","path":"/metadata/labels/tier","value":"theirs"}]`)
	for range 3 {
		live := framework.Must(f.apply(parent{}))(t)
		if live.Labels["tier"] != "theirs" {
			t.Fatalf("the webhook did not run: %v", live.Labels)
		}
	}
	f.expectWrites("create")
	for range 3 {
		live, _ := f.Cache.Get(f.Namespace, "web")
		framework.Check(t, f.PatchMetadata(t.Context(), parent{}, live, "test", func(meta *metav1.ObjectMeta) { meta.Labels["tier"] = "ours" }))
	}
	f.expectWrites("patch")
}

func TestAdoption(t *testing.T) {
	for name, test := range map[string]struct {
		label   string
		owner   metav1.OwnerReference
		parent  parent
		refused func(error) bool
	}{
		"an orphan of ours":       {label: "shop", owner: reference("other", false)},
		"for a parent that went":  {label: "shop", owner: reference("other", false), parent: parent{gone: true}, refused: controller.IsStale},
		"someone else's label":    {label: "bank", owner: reference("other", false), refused: isNotOwned},
		"someone else's property": {label: "shop", owner: reference("other", true), refused: isNotOwned},
	} {
		t.Run(name, func(t *testing.T) {
			f := newApplierFixture(t)
			existing := newService(f.Namespace)
			existing.Labels["owner"], existing.OwnerReferences = test.label, []metav1.OwnerReference{test.owner}
			client := f.Kube.CoreV1().Services(f.Namespace)
			existing = framework.Must(client.Create(t.Context(), existing, metav1.CreateOptions{}))(t)

			_, err := f.apply(test.parent)
			live := framework.Must(client.Get(t.Context(), "web", metav1.GetOptions{}))(t)
			if test.refused != nil && (!test.refused(err) || live.ResourceVersion != existing.ResourceVersion) {
				t.Errorf("got %v, and %+v", err, live.ObjectMeta)
			}
			if test.refused == nil && (err != nil || !controller.HasOwner(live, "parent") || !controller.HasOwner(live, "other")) {
				t.Errorf("got %v, and the owners %v", err, live.OwnerReferences)
			}
		})
	}
}

func isNotOwned(err error) bool { return errors.As(err, new(*controller.NotOwnedError)) }

func TestDeleteSparesWhatHasChangedSinceWeLooked(t *testing.T) {
	f := newApplierFixture(t)
	seen := framework.Must(f.apply(parent{}))(t)
	f.edit(`{"metadata":{"annotations":{"keep":"me"}}}`)
	if err := f.Applier.Delete(t.Context(), seen, "test"); !controller.IsStale(err) {
		t.Errorf("got %v, want a conflict", err)
	}
}
