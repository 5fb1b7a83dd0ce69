package blackbox

import (
	"maps"
	"slices"
	"strings"
)

// Snapshot holds one field of every object of some kinds, to show later that none has changed.
type Snapshot struct {
	path   string
	kinds  []string
	values map[string]string
}

// Snapshot records the field at path. Each kind must have an object, or the snapshot would prove nothing.
func (n Tenant) Snapshot(path string, kinds ...string) Snapshot {
	n.Helper()
	s := Snapshot{path: path, kinds: kinds, values: map[string]string{}}
	for _, kind := range kinds {
		objects := n.List(kind)
		if len(objects) == 0 {
			n.Fatalf("there is no %s", kind)
		}
		for _, obj := range objects {
			s.values[Ref(obj)] = Field(obj, path)
		}
	}
	return s
}

// ExpectUnchanged fails the test if an object of the snapshots is gone or differs, or one was added
// other than the backup of a VCL.
func (n Tenant) ExpectUnchanged(snapshots ...Snapshot) {
	n.Helper()
	for _, s := range snapshots {
		missing := maps.Clone(s.values)
		for _, obj := range n.List(s.kinds...) {
			if before, existed := s.values[Ref(obj)]; !existed && !strings.HasSuffix(obj.GetName(), "-vcl-backup") {
				n.Errorf("%s was added", Ref(obj))
			} else if after := Field(obj, s.path); existed && after != before {
				n.Errorf("%s: %s changed from %.500s to %.500s", Ref(obj), s.path, before, after)
			}
			delete(missing, Ref(obj))
		}
		if len(missing) > 0 {
			n.Errorf("deleted: %v", slices.Sorted(maps.Keys(missing)))
		}
	}
}
