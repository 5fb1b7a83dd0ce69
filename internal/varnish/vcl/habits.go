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
}

// subroutine is what one does with the request.
type subroutine struct {
	reads, calls   []string
	writes, counts bool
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
				sub.writes = true
			case isHeader:
				sub.reads = append(sub.reads, textproto.CanonicalMIMEHeaderKey(header))
			}
			before = [2]token{t, before[0]}
		})
	}

	hashing := []string{"vcl_hash"}
	for i := 0; i < len(hashing); i++ {
		if sub := subs[hashing[i]]; sub != nil {
			h.hashed, h.mindsRestarts = append(h.hashed, sub.reads...), h.mindsRestarts || sub.writes
			hashing = append(hashing, slices.DeleteFunc(sub.calls, func(name string) bool { return slices.Contains(hashing, name) })...)
		}
	}
	for name, sub := range subs {
		// vcl_recv runs again only after a restart of the user's.
		h.mindsRestarts = h.mindsRestarts || sub.counts && (restarts || name != "vcl_recv")
	}
	return h
}
