// Package docs holds the manual to the product.
package docs

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/test/framework"
)

// read returns the files of the checkout that match the patterns, by their path in it.
func read(t *testing.T, patterns ...string) map[string]string {
	t.Helper()
	root, files := os.DirFS(framework.Root()), map[string]string{}
	for _, pattern := range patterns {
		paths := framework.Must(fs.Glob(root, pattern))(t)
		if len(paths) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		for _, path := range paths {
			files[path] = string(framework.Must(fs.ReadFile(root, path))(t))
		}
	}
	return files
}

func pages(t *testing.T) map[string]string { return read(t, "*.md", "docs/*.md") }

// find returns the first group of every match in the files, and fails if there is none.
func find(t *testing.T, expression string, files map[string]string) (found []string) {
	t.Helper()
	for _, text := range files {
		for _, match := range regexp.MustCompile(expression).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
	}
	if len(found) == 0 {
		t.Fatalf("nothing matches %s", expression)
	}
	return found
}

// wantEach fails for each name that none of the files has in the given format.
func wantEach(t *testing.T, names []string, format string, files map[string]string) {
	t.Helper()
	var all strings.Builder
	for _, text := range files {
		all.WriteString(text)
	}
	for _, name := range names {
		if want := fmt.Sprintf(format, name); !strings.Contains(all.String(), want) {
			t.Errorf("%s is missing", want)
		}
	}
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	for _, args := range [][]string{{"check", "rules", "../../../manifests/monitoring/alerts.yaml"}, {"test", "rules", "testdata/alerts_test.yaml"}} {
		if out, err := exec.Command("promtool", args...).CombinedOutput(); err != nil {
			t.Errorf("promtool %v: %v\n%s", args, err, out)
		}
	}
	rules := read(t, "manifests/monitoring/alerts.yaml")
	wantEach(t, find(t, `alert: (\w+)`, rules), `alertname="%s"`, read(t, "test/integration/docs/testdata/alerts_test.yaml"))
	wantEach(t, find(t, `\b((?:zonewise|vpa_butler)_\w+)`, rules), `"%s"`, read(t, "internal/*/*.go", "pkg/controller/*.go", "pkg/controller/*/*.go"))
}

func TestTroubleshootingCoversAlertsAndReasons(t *testing.T) {
	page := read(t, "docs/troubleshooting.md")
	wantEach(t, find(t, `alert: (\w+)`, read(t, "manifests/monitoring/alerts.yaml")), "`%s`", page)
	const reason = `\b[rR]eason[A-Z]\w* += "(\w+)"`
	wantEach(t, find(t, reason, read(t, "pkg/controller/*.go", "pkg/controller/*/*.go", "internal/varnish/agent/*.go", "internal/vpa/sizing/*.go")), "`%s`", page)

	wellness := []string{membership.ReasonOnVolumes, membership.ReasonRedundant}
	troubles := slices.DeleteFunc(find(t, reason, read(t, "internal/couchbase/membership/*.go")), func(r string) bool { return slices.Contains(wellness, r) })
	wantEach(t, troubles, "`%s`", read(t, "docs/troubleshooting.md", "docs/server-groups.md"))
}

func TestFlagsAndMetricsAreListed(t *testing.T) {
	manual := read(t, "docs/monitoring.md", "docs/vpa.md")
	sources := read(t, "cmd/zonewise/*.go", "internal/*/*.go", "pkg/controller/*.go", "pkg/controller/varnish/*.go", "pkg/controller/servergroups/*.go", "pkg/controller/vpa/*.go")
	wantEach(t, find(t, `\bflags\.\w+Var\(&[\w.]+, "([-a-z]+)"`, read(t, "cmd/zonewise/*.go", "pkg/controller/*/*.go")), "`--%s`", manual)
	wantEach(t, find(t, `"((?:zonewise|vpa_butler)_[a-z_]+[a-z])"`, sources), "`%s`", manual)
	wantEach(t, find(t, `Name: prefix \+ "(\w+)"`, read(t, "internal/varnish/agent/metrics.go")), "`zonewise_agent_%s`", manual)
}

func TestGuaranteesNameRealTests(t *testing.T) {
	wantEach(t, find(t, "`((?:Test|Fuzz)\\w+)", read(t, "docs/guarantees.md")), "func %s(", read(t, "*/*/*_test.go", "*/*/*/*_test.go"))
}

func TestLinksLeadSomewhere(t *testing.T) {
	all, anchors := pages(t), map[string]bool{}
	for path, text := range all {
		for _, heading := range find(t, `(?m)^#+ (.+)$`, map[string]string{path: text}) {
			slug := regexp.MustCompile(`[^-\w ]`).ReplaceAllString(strings.ToLower(heading), "")
			anchors[path+"#"+strings.ReplaceAll(slug, " ", "-")] = true
		}
	}
	for path, text := range all {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(#[^)]+)?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			if _, err := os.Stat(filepath.Join(framework.Root(), target)); err != nil || link[2] != "" && !anchors[target+link[2]] {
				t.Errorf("%s links to %s, which does not exist", path, target+link[2])
			}
		}
	}
}
