package vcl

import (
	"strings"
	"testing"
)

func TestStampsKnowWhenAHashHasAliases(t *testing.T) {
	for hash, want := range map[string]Caching{
		`hash_data(req.http.Cookie);`: {},
		`hash_data(req.url); if (req.http.Host) { hash_data( req.http.Host ); } else { hash_data(server.ip); } return (lookup);`: {},
		`hash_data(req.url); return(lookup);`: {AnyHost: true},
		"hash_data(regsub(req.url, # the query\n {\"\\?.*;\"}, \"\")); hash_data(req.http.host); return (lookup);": {Aliases: true},
	} {
		text := "vcl 4.1; backend b none;\nsub vcl_hash { " + hash + " }\n"
		rendered, err := Render(Source{Entrypoint: "a.vcl", Files: map[string]string{"a.vcl": text}}, View{})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := rendered.AddStamps("/dir", true); err != nil || got != want {
			t.Errorf("%s gives %+v and %v, want %+v", hash, got, err, want)
		}
		if got := rendered.File("a.vcl"); strings.Count(got, "\n") != strings.Count(text, "\n") || strings.Contains(got, KeyHeader) != want.Aliases {
			t.Errorf("%s became %s", hash, got)
		}
	}
}
