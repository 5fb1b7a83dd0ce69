package vcl

import "regexp"

// cures name the way out of errors that VCL from IBM's Varnish 6.5 meets on later versions.
// docs/migration.md lists them too.
var cures = []struct {
	complaint *regexp.Regexp
	cure      string
}{
	{regexp.MustCompile(`Non-zero bits in masked part`), "declare the ACL as `acl NAME -pedantic { ... }`, which ignores those bits as Varnish 6 did"},
	{regexp.MustCompile(`unrecognized character follows`), "remove that backslash, which Varnish 6 ignored"},
	{regexp.MustCompile(`(?i)\.http\.(content-length|transfer-encoding).* Variable (cannot be unset|is read only)`), "leave that header to Varnish, and drop a request's body with `unset bereq.body`"},
	{regexp.MustCompile(`not found: 'std\.(real|time)2`), "convert with std.integer, std.real or std.time, as in `std.integer(time=now, fallback=0)`"},
	{regexp.MustCompile(`not found: 'cookie\.format_rfc1123`), "call cookie.format_date instead"},
	{regexp.MustCompile(`not found: 'beresp\.storage_hint`), "use `set beresp.storage = storage.NAME`"},
	{regexp.MustCompile(`Unexpected character 'e'`), "write the number without an exponent"},
	{regexp.MustCompile(`STRING, expected REGEX`), "give the regular expression as a literal"},
	{regexp.MustCompile(`Could not (find|load) VMOD`), "name an image that has this vmod in varnish.image"},
}

func withCure(complaint string) string {
	for _, known := range cures {
		if known.complaint.MatchString(complaint) {
			return complaint + " To fix it, " + known.cure + "."
		}
	}
	return complaint
}
