package vcl

// step is a statement that bears on whether a request keeps the default backend.
type step struct {
	// setsBackend and leaves are "set req.backend_hint" and a return that can lead to a fetch.
	setsBackend, leaves bool
	calls               string
	conditional         bool
}

// usesDefaultBackend is false only if vcl_recv plainly picks a backend for every request.
func (o outline) usesDefaultBackend() bool {
	set, _ := o.follow("vcl_recv", map[string]bool{})
	return !set || o.chosen["default"]
}

// follow reports which comes first in a subroutine: that it sets the backend, or that it may leave.
func (o outline) follow(sub string, seen map[string]bool) (set, left bool) {
	if seen[sub] {
		return false, false
	}
	seen[sub] = true
	for _, s := range o.steps[sub] {
		if s.calls != "" {
			s.setsBackend, s.leaves = o.follow(s.calls, seen)
		}
		if s.leaves || s.setsBackend && !s.conditional {
			return !s.leaves, s.leaves
		}
	}
	return false, false
}
