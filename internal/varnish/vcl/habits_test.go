package vcl

import (
	"reflect"
	"testing"
)

func TestScanHabits(t *testing.T) {
	for text, want := range map[string]habits{
		`sub vcl_recv { if (req.http.ban == "return (purge);") { set req.http.A = req.restarts; } } # ban("x");`:    {},
		`sub vcl_hash { call a; } sub a { hash_data(req.http.x-tenant); call a; } sub b { hash_data(req.http.B); }`: {hashed: []string{"X-Tenant"}},
		`sub vcl_hash { hash_data(req.http.A); unset req.http.A; }`:                                                 {hashed: []string{"A"}, mindsRestarts: true},
		`sub vcl_recv { if (req.restarts == 1) { return (pass); } } sub vcl_deliver { return (restart); }`:          {mindsRestarts: true},
		`sub vcl_miss { if (req.restarts > 0) { return (synth(503)); } }`:                                           {mindsRestarts: true, withholds: true},
		`sub gate { return (pass); } sub vcl_hash { call b; } sub vcl_hit { call b; } sub b { call gate; }`:         {withholds: true},
		`sub vcl_hit { set req.http.Denied = true; }`:                                                               {withholds: true},
		`sub vcl_recv { set req.ttl = 1s; }`:                                                                        {withholds: true},
		`sub vcl_hit { return (deliver); } sub vcl_miss { return(fetch); } sub vcl_recv { return (pass); }`:         {},
		`sub vcl_recv { return(purge); }`:                                                                           {invalidates: true},
		`sub vcl_recv { if (std.ban ("obj.status != 0")) { return (synth(200)); } }`:                                {invalidates: true},
		`sub vcl_recv { set req.http.N = xkey.softpurge(req.http.xkey); }`:                                          {invalidates: true},
		`sub vcl_recv { set req.hash_always_miss = true; }`:                                                         {invalidates: true},
	} {
		if got := scanHabits([]*file{{key: "main.vcl", text: text}}); !reflect.DeepEqual(got, want) {
			t.Errorf("%s\ngives %+v, want %+v", text, got, want)
		}
	}
}
