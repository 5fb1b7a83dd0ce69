package vcl

import (
	"hash/maphash"
	"slices"
	"strings"

	"github.com/zonewise/zonewise/internal/varnish/backends"
)

// onlyDeclaresMore reports that r, rendered with the unready pods, means what ready does while
// those are marked sick: all that it adds is their backends, as members of directors.
func (r *Rendered) onlyDeclaresMore(ready *Rendered, view View) bool {
	switchable, unready := r.Switchable(), map[backends.Endpoint]bool{}
	for _, backend := range view.Backends {
		if unready[backend.Endpoint] = !backend.Serving; !backend.Serving && !switchable[backend.Endpoint] {
			return false
		}
	}
	sick := map[string]bool{}
	for _, d := range r.Declared {
		sick[d.Name] = unready[d.Pod]
	}
	seed := maphash.MakeSeed()
	for name, f := range r.files {
		if InLibrary(name) {
			continue // it is written with them in mind
		}
		other := ready.files[name].text
		if f.text != other && (!slices.Contains(r.included, f) || hashWithout(seed, f.text, sick) != hashWithout(seed, other, nil)) {
			return false
		}
	}
	return true
}

// hashWithout hashes VCL without its comments, some of its backends, and their add_backend calls.
func hashWithout(seed maphash.Seed, text string, omitted map[string]bool) uint64 {
	var (
		hash      maphash.Hash
		statement []token
		// depth is above 0 inside an omitted backend.
		depth int
	)
	hash.SetSeed(seed)
	tokenize(text, func(t token) {
		if statement = append(statement, t); !t.is(";") && !t.is("{") && !t.is("}") {
			return
		}
		switch first := statement[0]; {
		case depth > 0 && t.is("}"):
			depth--
		case t.is("{") && (depth > 0 || first.is("backend") && omitted[statement[1].text]):
			depth++
		case depth > 0, len(statement) > 2 && strings.HasSuffix(first.text, ".add_backend") && omitted[statement[2].text]:
		default:
			for _, t := range statement {
				maphash.WriteComparable(&hash, t.text)
			}
		}
		statement = statement[:0]
	})
	return hash.Sum64()
}
