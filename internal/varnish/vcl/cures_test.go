package vcl

import (
	"strings"
	"testing"
)

// The complaints are Varnish 9's. The agent's suite has those that its own varnishd makes.
func TestComplaintsOfLaterVersionsGetTheirCure(t *testing.T) {
	for complaint, want := range map[string]string{
		"unset bereq.http.Content-Length;\n---###---\n\nVariable cannot be unset.": "unset bereq.body",
		"set resp.http.Transfer-Encoding = \"x\";\n\nVariable is read only.":       "leave that header",
		"Symbol not found: 'std.time2integer' At:":                                 "std.integer",
		"Symbol not found: 'cookie.format_rfc1123' At:":                            "cookie.format_date",
		"Symbol not found: 'beresp.storage_hint' At:":                              "storage.NAME",
		"Unexpected character 'e'.":                                                "exponent",
		"Expression has type STRING, expected REGEX":                               "literal",
	} {
		if _, cure, _ := strings.Cut(new(Rendered).Explain(complaint), "To fix it"); !strings.Contains(cure, want) {
			t.Errorf("%q gets the cure %q", complaint, cure)
		}
	}
}
