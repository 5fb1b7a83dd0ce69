package controller

import (
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LastApplied pairs what we asked for with what the server stored. Defaults and mutating webhooks
// make the two differ, and writing again for that would never end. Forgetting costs one write.
type LastApplied struct {
	byUID sync.Map
}

type applied struct{ desired, stored, resourceVersion string }

// Record remembers that asking for one digest left obj with the other.
func (l *LastApplied) Record(obj metav1.Object, desired, stored string) {
	l.byUID.Store(obj.GetUID(), applied{desired, stored, obj.GetResourceVersion()})
}

// Compare reports whether desired is what we last asked of live, and whether live is also still
// what the server made of that. Stored digests live, and is called only if live has changed at all.
func (l *LastApplied) Compare(live metav1.Object, desired string, stored func() string) (asked, unchanged bool) {
	value, _ := l.byUID.Load(live.GetUID())
	last, known := value.(applied)
	asked = known && last.desired == desired
	return asked, asked && (last.resourceVersion == live.GetResourceVersion() || last.stored == stored())
}

// Forget is for an object that has been deleted.
func (l *LastApplied) Forget(obj metav1.Object) { l.byUID.Delete(obj.GetUID()) }
