package docs

import (
	"regexp"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/test/framework"
)

var wholeObjects = regexp.MustCompile("(?s)```yaml\n((?:#[^\n]*\n)*apiVersion:.*?)```")

func TestManifestsApply(t *testing.T) {
	c := framework.Must(framework.Start(t.Context(), framework.Options{}))(t)
	t.Cleanup(c.Stop)
	framework.Check(t, c.InstallServiceMonitorCRD(t.Context()))
	apply := func(t *testing.T, namespace, manifest string, args ...string) string {
		t.Helper()
		return framework.Must(c.Kubectl(t.Context(), manifest, append([]string{"-n", namespace, "apply", "--warnings-as-errors", "-f-"}, args...)...))(t)
	}

	t.Run("manual", func(t *testing.T) {
		applied := 0
		for path, text := range pages(t) {
			for _, block := range wholeObjects.FindAllStringSubmatch(text, -1) {
				t.Logf("%s: %s", path, apply(t, c.Namespace(t), block[1]))
				applied++
			}
		}
		if applied == 0 {
			t.Error("found no manifest")
		}
	})

	t.Run("examples as other editors save them", func(t *testing.T) {
		for path, text := range read(t, "manifests/examples/*.yaml") {
			namespace := c.Namespace(t)
			apply(t, namespace, text)
			resaved := "\ufeff# Révisé à Zürich\r\n" + strings.ReplaceAll(text, "\n", " \r\n")
			if out := apply(t, namespace, resaved); strings.Count(out, " unchanged\n") != strings.Count(out, "\n") {
				t.Errorf("%s means something else with a byte-order mark, CRLF and trailing spaces:\n%s", path, out)
			}
		}
	})

	// The namespace enforces the restricted level, so a Deployment that would not pass it draws a warning.
	t.Run("install", func(t *testing.T) {
		framework.Must(c.Kubectl(t.Context(), "", "apply", "--warnings-as-errors", "-k", "manifests"))(t)
	})
}
