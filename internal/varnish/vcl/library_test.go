package vcl

import (
	"slices"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

func TestOnlyAVCLThatIncludesTheLibraryGetsIt(t *testing.T) {
	for text, want := range map[string]bool{
		`include "zonewise/v1.vcl";`:              true,
		`include "./zonewise/v1.vcl";`:            true,
		`include "/etc/varnish/zonewise/v1.vcl";`: true,
		`include "backends.vcl";`:                 true,
		`# include "zonewise/v1.vcl";`:            false,
		`include "v1.vcl";`:                       false,
	} {
		source := Source{Entrypoint: entrypoint, Files: map[string]string{entrypoint: "vcl 4.1;\n" + text, "backends.vcl": `include "zonewise/v1.vcl";`}}
		rendered := mustRender(t, source, newView())
		if slices.ContainsFunc(rendered.Names(), InLibrary) != want || source.IncludesLibrary() != want || (rendered.File(entrypoint) != source.Files[entrypoint]) != want {
			t.Errorf("%s gives the files %v and the entrypoint %q", text, rendered.Names(), rendered.File(entrypoint))
		}
	}
}

func TestBadUsesOfTheLibraryNameTheCause(t *testing.T) {
	for want, test := range map[string]struct {
		files   map[string]string
		caching v1alpha1.Caching
	}{
		"includes zonewise/v2.vcl, but this agent's library is zonewise/v1.vcl": {files: map[string]string{entrypoint: `include "zonewise/v2.vcl";`}},
		"zonewise.tmpl would be written where the library's directory is":       {files: map[string]string{entrypoint: DefaultEntrypoint, "zonewise.tmpl": ""}},
		`spec.caching.identityHeaders: "a) {"`:                                  {Defaults(entrypoint), v1alpha1.Caching{IdentityHeaders: []string{"a) {"}}},
		`spec.caching.ignoredCookies: "a\""`:                                    {Defaults(entrypoint), v1alpha1.Caching{IgnoredCookies: []string{`a"`}}},
	} {
		if _, err := Render(Source{Entrypoint: entrypoint, Files: test.files}, View{Caching: test.caching}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("have %v, want %s", err, want)
		}
	}
}

func TestLibraryStaysOutOfAnUnclosedBlock(t *testing.T) {
	const unclosed = "sub vcl_recv {\n"
	source := Source{Entrypoint: entrypoint, Files: map[string]string{entrypoint: DefaultEntrypoint + unclosed}}
	if got := mustRender(t, source, View{}).File(entrypoint); !strings.HasSuffix(got, unclosed) {
		t.Errorf("varnishd would blame the library for the missing brace in:\n%s", got)
	}
}
