package docs

import (
	"regexp"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

var wholeObjects = regexp.MustCompile("(?s)```yaml\n((?:#[^\n]*\n)*apiVersion:.*?)```")

func TestManifestsApply(t *testing.T) {
	c := framework.StartCluster(t, framework.Options{})
	framework.Check(t, c.InstallServiceMonitorCRD(t.Context()))
	const strict = "--warnings-as-errors"

	t.Run("manual", func(t *testing.T) {
		applied := 0
		for path, text := range pages(t) {
			for _, block := range wholeObjects.FindAllStringSubmatch(text, -1) {
				t.Logf("%s: %s", path, c.NewFixture(t).Apply(block[1], strict))
				applied++
			}
		}
		if applied == 0 {
			t.Error("found no manifest")
		}
	})

	t.Run("examples as other editors save them", func(t *testing.T) {
		for path, text := range read(t, "manifests/examples/*.yaml") {
			f := c.NewFixture(t)
			f.Apply(text, strict)
			resaved := "\ufeff# Révisé à Zürich\r\n" + strings.ReplaceAll(text, "\n", " \r\n")
			if out := f.Apply(resaved, strict); strings.Count(out, " unchanged\n") != strings.Count(out, "\n") {
				t.Errorf("%s means something else with a byte-order mark, CRLF and trailing spaces:\n%s", path, out)
			}
		}
	})

	// The namespace enforces the restricted level, so a Deployment that would not pass it draws a warning.
	t.Run("install", func(t *testing.T) {
		framework.Must(c.Kubectl(t.Context(), "", "apply", strict, "-k", "manifests"))(t)
	})
}
