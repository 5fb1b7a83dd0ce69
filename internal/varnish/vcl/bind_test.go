package vcl

import (
	"testing"
)

func TestDirectorsAndPortOfABackend(t *testing.T) {
	for uses, want := range map[string]string{
		`set req.backend_hint = b;`:                                         "",
		`if (std.healthy(b)) { other.add_backend(c); } # d.add_backend(b);`: "",
		`web.add_backend(b, 1.5); web.add_backend(b);`:                      "web",
		`ring.add_backend(ident = "x", backend = b); all.add_backend(b);`:   "ring all",
	} {
		for address, port := range map[string]int32{`.host = "10.0.0.1"; .port = "8080";`: 8080, `.host = "10.0.0.1"; .port = "9000";`: 9000, `.host = "10.0.0.1:81";`: 81} {
			got := mustRender(t, fromTemplate("backend b { "+address+" }\nsub vcl_init {\n"+uses+"\n}"), newView()).Declared[0]
			if got.Directors != want || got.Port != port {
				t.Errorf("%s with %s gives %+v, want %q and %d", address, uses, got, want, port)
			}
		}
	}
}
