package admin

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

const someCounters = `
	"MGT.uptime":            {"flag": "c", "value": 1},
	"MAIN.uptime":           {"flag": "c", "value": 2, "description": "Child\nuptime"},
	"MAIN.n_object":         {"flag": "g", "value": 3},
	"MAIN.sess_conn":        {"flag": "c", "value": 4},
	"MAIN.s_sess":           {"flag": "c", "value": 5},
	"MAIN.fetch_304":        {"flag": "c", "value": 6},
	"MAIN.s_fetch":          {"flag": "c", "value": 7},
	"SMA.Transient.g_bytes": {"flag": "g", "value": 8},
	"MEMPOOL.req0.live":     {"flag": "g", "value": 9},
	"LCK.ban.creat":         {"flag": "c", "value": 10},
	"VBE.v-2.web.happy":     {"flag": "b", "value": 18446744073709551615},
	"VBE.v-2.web.req":       {"flag": "c", "value": 11},
	"VBE.v-20.web.req":      {"flag": "c", "value": 12}`

const wantedSamples = `varnish_backend_happy{backend="web",server="unknown"} 18446744073709551615
varnish_backend_req{backend="web",server="unknown"} 11
varnish_backend_up{backend="web",server="unknown"} 1
varnish_lock_created{target="ban"} 10
varnish_main_fetch{type="304"} 6
varnish_main_fetch_total 7
varnish_main_n_object 3
varnish_main_sessions{type="conn"} 4
varnish_main_sessions_total 5
varnish_main_uptime 2
varnish_mempool_live{id="req0"} 9
varnish_mgt_uptime 1
varnish_sma_g_bytes{type="transient"} 8
varnish_up 1
varnish_version{major="7",minor="1",patch="1",revision="abc",version="7.1.1"} 1
`

func expose(varnishstat string) (page string, err error) {
	exposition := NewExposition("v-2")
	if err := decodeCounters(json.NewDecoder(strings.NewReader(varnishstat)), exposition.Add); err != nil {
		return "", err
	}
	var out strings.Builder
	err = exposition.Write(&out, Version{"7.1.1", "7", "1", "1", "abc"}, true)
	return out.String(), err
}

func TestExpositionHasTheExportersNames(t *testing.T) {
	for layout, varnishstat := range map[string]string{
		"since 6.5":  `{"version": 1, "timestamp": "now", "counters": {` + someCounters + `}}`,
		"before 6.5": `{"timestamp": "now",` + someCounters + `}`,
	} {
		page, err := expose(varnishstat)
		if err != nil {
			t.Fatal(err)
		}
		var samples strings.Builder
		for line := range strings.Lines(page) {
			if !strings.HasPrefix(line, "#") {
				samples.WriteString(line)
			}
		}
		if diff := cmp.Diff(wantedSamples, samples.String()); diff != "" {
			t.Errorf("%s: %s", layout, diff)
		}
		for _, want := range []string{"# TYPE varnish_main_uptime counter\n", "# TYPE varnish_main_n_object gauge\n"} {
			if !strings.Contains(page, want) {
				t.Errorf("%s: %q is missing", layout, want)
			}
		}
	}
}

func TestVarnishIsDownWhileOnlyItsManagerRuns(t *testing.T) {
	if page, err := expose(`{"MGT.uptime": {"value": 1}}`); !strings.Contains(page, "\nvarnish_up 0\n") {
		t.Errorf("have %v and:\n%s", err, page)
	}
}

func FuzzCounters(f *testing.F) {
	f.Add(`{"counters": {` + someCounters + `}}`)
	f.Add(`{"VBE.v-2.a\"\n.b\nc": {"description": "\n"}}`)
	f.Fuzz(func(t *testing.T, varnishstat string) {
		page, _ := expose(varnishstat)
		for line := range strings.Lines(page) {
			if !strings.HasPrefix(line, "varnish_") && !strings.HasPrefix(line, "# ") {
				t.Fatalf("a counter broke out of its line: %q", line)
			}
		}
	})
}
