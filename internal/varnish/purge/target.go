package purge

import "slices"

// Scope narrows a Target. Each field is an expression that is safe to ban by, or "" for all.
type Scope struct {
	Host        string
	ContentType string
	// URL narrows a purge by tag.
	URL string
}

// Target is one checked part of a purge. It has one of the fields after Scope.
type Target struct {
	Scope
	Path, Pattern, Tag string
	// Tagged matches every object that has tags.
	Tagged bool
}

// Targets matches what any of them does.
type Targets []Target

// everything stands in for purges that are too many to keep, or unknown.
var everything = Targets{{Pattern: "^"}}

// size is about the memory that the targets take, in bytes.
func (targets Targets) size() (bytes int) {
	const perTarget = 16
	for _, t := range targets {
		bytes += perTarget + len(t.Path) + len(t.Pattern) + len(t.Tag)
	}
	return bytes
}

// distinct returns the targets in their order, each once.
func (targets Targets) distinct() Targets {
	seen := make(map[Target]bool, len(targets))
	return slices.DeleteFunc(slices.Clone(targets), func(t Target) bool {
		defer func() { seen[t] = true }()
		return seen[t]
	})
}
