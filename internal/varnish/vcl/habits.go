package vcl

import (
	"net/textproto"
	"slices"
	"strings"
)

// habits is what the user's own rules do that matters to a warm start.
type habits struct {
	// hashed lists the request headers that vcl_hash reads.
	hashed      []string
	invalidates bool
	// mindsRestarts is true if one more restart could change what the rules do.
	mindsRestarts bool
	// withholds is true if the rules can keep a cached object from a request that has looked it up.
	withholds bool
}

// subroutine is what one does with the request.
type subroutine struct {
	reads, calls   []string
	writes, counts bool
	// diverts is true if it can return something other than deliver or fetch.
	diverts bool
}

func scanHabits(files []*file) (h habits) {
	subs, restarts := map[string]*subroutine{}, false
	for _, f := range files {
		if InLibrary(f.key) {
			continue
		}
		var before [2]token
		sub := &subroutine{}
		tokenize(f.text, func(t token) {
			header, isHeader := strings.CutPrefix(t.text, "req.http.")
			sub.diverts = sub.diverts || before[1].is("return") && before[0].is("(") && !t.is("deliver") && !t.is("fetch")
			switch {
			case t.quoted:
			case before[0].is("sub"):
				if subs[t.text] == nil {
					subs[t.text] = &subroutine{}
				}
				sub = subs[t.text]
			case before[0].is("call"):
				sub.calls = append(sub.calls, t.text)
			case t.is("(") && slices.ContainsFunc([]string{"ban", "std.ban", "purge.hard", "purge.soft", "xkey.purge", "xkey.softpurge"}, before[0].is),
				t.is("purge") && before[1].is("return"), t.is("req.hash_always_miss") && before[0].is("set"):
				h.invalidates = true
			case t.is("restart") && before[1].is("return"):
				restarts = true
			case t.is("req.restarts"):
				sub.counts = true
			case before[0].is("set") || before[0].is("unset"):
				sub.writes, h.withholds = true, h.withholds || t.is("req.ttl")
			case isHeader:
				sub.reads = append(sub.reads, textproto.CanonicalMIMEHeaderKey(header))
			}
			before = [2]token{t, before[0]}
		})
	}

	for _, sub := range reachable(subs, "vcl_hash") {
		h.hashed, h.mindsRestarts = append(h.hashed, sub.reads...), h.mindsRestarts || sub.writes
	}
	for _, sub := range reachable(subs, "vcl_hit", "vcl_miss") {
		h.withholds = h.withholds || sub.diverts || sub.writes // vcl_deliver may act on what is set
	}
	for name, sub := range subs {
		// vcl_recv runs again only after a restart of the user's.
		h.mindsRestarts = h.mindsRestarts || sub.counts && (restarts || name != "vcl_recv")
	}
	return h
}

// reachable returns the named subroutines and all that they call.
func reachable(subs map[string]*subroutine, names ...string) (found []*subroutine) {
	for i := 0; i < len(names); i++ {
		if sub := subs[names[i]]; sub != nil && !slices.Contains(found, sub) {
			found, names = append(found, sub), append(names, sub.calls...)
		}
	}
	return found
}
