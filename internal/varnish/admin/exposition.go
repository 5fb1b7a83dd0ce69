package admin

import (
	"bufio"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
)

var (
	notInName   = regexp.MustCompile(`[^a-z0-9_]`)
	escapeHelp  = strings.NewReplacer(`\`, `\\`, "\n", `\n`)
	escapeLabel = strings.NewReplacer(`\`, `\\`, "\n", `\n`, `"`, `\"`)

	lockNames = map[string]string{"creat": "created", "destroy": "destroyed", "locks": "operations", "colls": "collisions"}
)

// Exposition turns counters into Prometheus' text format, under the names that
// prometheus_varnish_exporter gives them. It does without the client library, whose objects
// for a thousand backends would double the agent's memory.
type Exposition struct {
	vcl      string
	families map[string]*family
	// labels holds each label set once: a backend's is on two dozen samples.
	labels map[string]string
}

type family struct {
	help, kind string
	samples    []sample
}

type sample struct {
	labels string
	value  uint64
}

// NewExposition returns an exposition that reports the backends of one VCL, without that VCL's
// name, so that a reload starts no new series.
func NewExposition(vcl string) *Exposition {
	return &Exposition{vcl: vcl, families: map[string]*family{}, labels: map[string]string{}}
}

// Add adds a counter.
func (e *Exposition) Add(c Counter) {
	group, rest, _ := strings.Cut(c.Name, ".")
	dot := strings.LastIndex(rest, ".")
	group, owner, field := strings.ToLower(group), rest[:max(dot, 0)], strings.ToLower(rest[dot+1:])
	kind := "gauge"
	if c.Flag == "c" || c.Flag == "a" {
		kind = "counter"
	}
	name, help, labels := group+"_"+field, c.Description, ""

	switch {
	case group == "vbe":
		backend, ours := strings.CutPrefix(owner, e.vcl+".")
		if !ours {
			return
		}
		name, labels = "backend_"+field, label("backend", backend)+`,server="unknown"`
		if field == "happy" {
			e.add("backend_up", "Whether the backend's newest probe passed", "gauge", labels, c.Value&1)
		}
	case name == "main_s_sess":
		name = "main_sessions_total"
	case name == "main_s_fetch":
		name = "main_fetch_total"
	case strings.HasPrefix(name, "main_sess_"):
		name, help, labels = "main_sessions", "Sessions by what happened to them", label("type", strings.TrimPrefix(field, "sess_"))
	case strings.HasPrefix(name, "main_fetch_"):
		name, help, labels = "main_fetch", "Fetches by kind", label("type", strings.TrimPrefix(field, "fetch_"))
	case group == "lck" && lockNames[field] != "":
		name, labels = "lock_"+lockNames[field], label("target", owner)
	case group == "sma" || group == "smf":
		labels = label("type", owner)
	case owner != "":
		labels = label("id", owner)
	}
	e.add(name, help, kind, labels, c.Value)
}

func label(name, value string) string {
	return name + `="` + escapeLabel.Replace(strings.ToLower(value)) + `"`
}

func (e *Exposition) add(name, help, kind, labels string, value uint64) {
	f := e.families[name]
	if f == nil {
		f = &family{help: help, kind: kind}
		e.families[name] = f
	}
	if _, ok := e.labels[labels]; !ok {
		e.labels[labels] = labels
	}
	f.samples = append(f.samples, sample{e.labels[labels], value})
}

// Write writes the counters, and varnish_up and varnish_version. Call it once. The caller says
// whether varnishd serves, because one that was killed leaves its counters behind.
func (e *Exposition) Write(w io.Writer, v Version, serving bool) error {
	var up uint64
	if serving && e.families["main_uptime"] != nil {
		up = 1
	}
	e.add("up", "Whether varnishd serves and its counters could be read", "gauge", "", up)
	if v.Full != "" {
		e.add("version", "The version of varnishd", "gauge", strings.Join([]string{
			label("major", v.Major), label("minor", v.Minor), label("patch", v.Patch), label("revision", v.Revision), label("version", v.Full),
		}, ","), 1)
	}
	out := bufio.NewWriter(w)
	for _, key := range slices.Sorted(maps.Keys(e.families)) {
		f, name := e.families[key], "varnish_"+notInName.ReplaceAllString(key, "_")
		fmt.Fprintf(out, "# HELP %s %s\n# TYPE %s %s\n", name, escapeHelp.Replace(f.help), name, f.kind)
		for _, s := range f.samples {
			if s.labels == "" {
				fmt.Fprintf(out, "%s %d\n", name, s.value)
			} else {
				fmt.Fprintf(out, "%s{%s} %d\n", name, s.labels, s.value)
			}
		}
	}
	return out.Flush()
}
