package vcl

import (
	"slices"
	"strings"
)

// keys is what a VCL does to the names under which objects are cached and fetched.
type keys struct {
	hashed []hashCall
	// replacesHash is true if vcl_hash may end before the built-in one, which hashes URL and host.
	replacesHash bool
	rewrites     bool
}

// hashCall is a call of hash_data.
type hashCall struct {
	file  *file
	start int
	// argument is on one line, so that a copy of it moves no line number.
	argument string
}

func scanKeys(files []*file) (k keys) {
	for _, f := range files {
		var before [2]token
		var call *hashCall
		tokenize(f.text, func(t token) {
			switch {
			case t.is("hash_data"):
				call = &hashCall{file: f, start: t.end - len(t.text)}
			case call != nil && t.is(";"):
				call.argument = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(call.argument), "("), ")")
				k.hashed, call = append(k.hashed, *call), nil
			case call != nil:
				call.argument += sourceOf(t, f.text[before[0].end:t.end])
			case t.is("lookup") && before[1].is("return"):
				k.replacesHash = true
			case before[0].is("set") || before[0].is("unset"):
				k.rewrites = k.rewrites || t.is("bereq.url") || strings.EqualFold(t.text, "bereq.http.host")
			}
			before = [2]token{t, before[0]}
		})
	}
	return k
}

// sourceOf returns a token as it was written at the end of text, with one space for whatever precedes it.
func sourceOf(t token, text string) string {
	source := t.text
	for _, quotes := range [][2]string{{`"""`, `"""`}, {`{"`, `"}`}, {`"`, `"`}} {
		if quoted := quotes[0] + t.text + quotes[1]; t.quoted && strings.HasSuffix(text, quoted) {
			source = quoted
			break
		}
	}
	if source != text {
		return " " + source
	}
	return source
}

func (k keys) caching() Caching {
	if !k.replacesHash {
		return Caching{}
	}
	var arguments []string
	for _, call := range k.hashed {
		arguments = append(arguments, strings.ToLower(strings.TrimSpace(call.argument)))
	}
	// Anything but the parts of the built-in hash may stand in for the URL on some path through the VCL.
	other := slices.ContainsFunc(arguments, func(argument string) bool {
		return argument != "req.url" && argument != "req.http.host" && argument != "server.ip"
	})
	return Caching{Aliases: other || !slices.Contains(arguments, "req.url"), AnyHost: !slices.Contains(arguments, "req.http.host")}
}
