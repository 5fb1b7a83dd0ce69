package agent_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

const failingInit = "sub vcl_init { return (fail); }\n"

// defaultsWith returns the default VCL, with text at the end of the file key.
func defaultsWith(key, text string) map[string]string {
	files := vcl.Defaults(entrypoint)
	files[key] += text
	return files
}

func TestLastGoodVCLKeepsFollowingTheBackends(t *testing.T) {
	const template = "extra.vcl.tmpl"
	broken := defaultsWith(entrypoint, `include "extra.vcl";`)
	broken[template] = "{{ range .Backends }}\n{{ end }}\nnonsense;\n"
	s := newSite(t, nil)
	pods := s.addBackends("a0")
	good := s.editVCL(func(configMap *corev1.ConfigMap) {
		configMap.Annotations = map[string]string{v1alpha1.AnnotationVCLVersion: "v1"}
	})
	v := s.addVarnish("a")
	v.underLoad(func() {
		for _, edit := range []struct {
			files           map[string]string
			reason, message string
		}{
			{broken, "VCLCompilationError", template + ":3:"},
			{defaultsWith(entrypoint, failingInit), "VCLCompilationError", "Failed initialization"},
			{defaultsWith(template, `{{ define "x" }}{{ template "x" }}{{ end }}{{ template "x" }}`), "InvalidVCLConfigMap", "deeper than the limit"},
			{nil, "InvalidVCLConfigMap", "vcl.entrypointFileName"},
		} {
			s.editVCL(func(configMap *corev1.ConfigMap) { configMap.Data, configMap.Annotations = edit.files, nil })
			v.awaitAnnotation(v1alpha1.AnnotationVCLError, ".*"+edit.message+".*")
			s.AwaitWarning("VarnishCluster/"+clusterName, edit.reason, edit.message)
			pods = append(pods, s.addBackends(fmt.Sprint("a", len(pods)))...)
			v.awaitServing(pods...)
		}
		s.Delete("configmaps/vcl")
		v.awaitAnnotation(v1alpha1.AnnotationVCLError, "ConfigMap vcl does not exist")

		// The last good VCL outlives the agent, and below also varnishd.
		v.stopAgent()
		pods[0].terminate()
		v.startAgent()
		v.awaitDeclared(pods[0], false)
		v.awaitReady()
		v.awaitMetric("varnish_vcl_compilation_error", 1)
		if got := v.annotations(); got[v1alpha1.AnnotationConfigMapVersion] != good || got[v1alpha1.AnnotationVCLVersion] != "v1" {
			t.Errorf("want the versions %s and v1, have %v", good, got)
		}
	})
	v.Kill()
	Check(t, v.Start())
	v.awaitServing(pods[1:]...)

	s.addConfigMap("vcl", defaultsWith(entrypoint, "# mended\n"))
	v.awaitAnnotation(v1alpha1.AnnotationVCLError, "")
	v.awaitAnnotation(v1alpha1.AnnotationVCLVersion, "")
	v.awaitMetric("varnish_vcl_compilation_error", 0)
	v.awaitOneVCL()
}

func TestNotReadyUntilTheUsersVCLServes(t *testing.T) {
	s := newSite(t, defaultsWith(entrypoint, "nonsense;\n"))
	pods := s.addBackends("a1")
	v := s.prepareVarnish("a")
	Check(t, v.Start())
	v.startAgent()
	v.awaitReadyz(http.StatusServiceUnavailable, entrypoint+":")
	s.setVCL(defaultsWith(entrypoint, failingInit))
	v.awaitReadyz(http.StatusServiceUnavailable, "vcl_init fails")
	v.awaitAnnotation(v1alpha1.AnnotationVCLError, ".*vcl_init fails.*")
	if version, claimed := v.annotations()[v1alpha1.AnnotationConfigMapVersion]; claimed {
		t.Errorf("the pod claims to serve version %s", version)
	}

	mended := s.setVCL(vcl.Defaults(entrypoint))
	v.awaitReady()
	v.awaitServing(pods...)
	if strings.Contains(v.Logged(), fmt.Sprintf("configMapVersion=%q", mended)) {
		t.Error("the broken VCL's failure was blamed on the mended one")
	}
}

func TestRecoversWhenVarnishdRestarts(t *testing.T) {
	s := newSite(t, nil)
	ready := s.addBackends("a1")
	s.addBackend(podSpec{name: "starting", starting: true})
	v := s.addVarnish("a")
	v.awaitMarkedSick("starting")
	for _, disturb := range []func(){
		func() { v.admin("stop") },
		v.killChild,
		func() {
			v.Kill()
			v.awaitReadyz(http.StatusServiceUnavailable, "cannot manage varnishd")
			Check(t, v.Start())
		},
		func() {
			v.admin("vcl.inline", "other", "vcl 4.1; backend b none;")
			v.admin("vcl.use", "other")
		},
	} {
		disturb()
		v.awaitMarkedSick("starting")
		v.awaitServing(ready...)
		v.awaitReady()
	}
}

func TestRestartedAgentCatchesUpWithoutACompile(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a1", "a2", "a3")
	v := s.addVarnish("a")
	pods[0].setReady(false)
	v.awaitServing(pods[1:]...)
	v.underLoad(func() {
		v.stopAgent()
		pods[0].setReady(true)
		pods[2].setReady(false)
		v.startAgent()
		v.awaitServing(pods[:2]...)
	})
	if n := v.compiles(); n > 0 {
		t.Errorf("the restart took %d compiles", n)
	}
}

func TestLoadThatFailsForAWhileIsTriedAgain(t *testing.T) {
	s := newSite(t, nil)
	v := s.addVarnish("a")
	late := filepath.Join(v.Dir, "late.vcl")
	version := s.appendVCL(fmt.Sprintf("include %q;\n", late))
	v.awaitAnnotation(v1alpha1.AnnotationVCLError, ".*late.vcl.*")
	Check(t, os.WriteFile(late, nil, 0o600))
	v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, version)
	v.awaitAnnotation(v1alpha1.AnnotationVCLError, "")
}

func TestSpecEditsNeverLeaveAMomentWithoutBackends(t *testing.T) {
	s := newSite(t, nil)
	other := c.Namespace(t)
	old, next := s.addBackend(podSpec{name: "old"}), s.addBackend(podSpec{name: "next", app: "next"})
	far := s.addBackend(podSpec{name: "far", app: "next", namespace: other})
	v := s.addVarnish("a")
	v.awaitServing(old)
	v.underLoad(func() {
		s.patchSpec(fmt.Sprintf(`{"backend":{"selector":{"app":"next"},"namespaces":[%q,%q]}}`, s.Namespace, other))
		v.awaitAnnotation(v1alpha1.AnnotationBackendProblem, "namespace "+other+" is missing, or .*")
		v.awaitServing(next)
		s.grant(other, readPods)
		v.awaitServing(next, far)
		v.awaitAnnotation(v1alpha1.AnnotationBackendProblem, "")

		s.addConfigMap("second", defaultsWith("extra.txt", "text"))
		s.patchSpec(`{"vcl":{"configMapName":"second"}}`)
		s.grant(s.Namespace, readNamed("", "configmaps", "second"))
		extra := filepath.Join(v.VCLDir, "extra.txt")
		Eventually(t, func() error { _, err := os.Stat(extra); return err })
		s.patchSpec(`{"vcl":{"configMapName":"vcl"}}`)
		Eventually(t, func() error {
			if _, err := os.Stat(extra); err == nil {
				return fmt.Errorf("%s is left over", extra)
			}
			return nil
		})
	})
}

func TestVCLAsEditorsSaveIt(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a1")
	s.addBackend(podSpec{name: "starting", starting: true})
	v := s.addVarnish("a")
	for name, save := range map[string]func(string) string{
		"Windows": func(text string) string { return "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n") },
		"UTF-8 accent": func(text string) string {
			return "# café ☕\n" + strings.ReplaceAll(strings.TrimSpace(text), "  ", "\t")
		},
		"Latin-1": func(text string) string { return "# caf\xe9\n" + text },
	} {
		t.Log(name)
		// kubectl decides which files become binaryData.
		dir := t.TempDir()
		for key, text := range vcl.Defaults(entrypoint) {
			Check(t, os.WriteFile(filepath.Join(dir, key), []byte(save(text)), 0o600))
		}
		manifest := Must(c.Kubectl(t.Context(), "", "create", "configmap", "vcl", "--from-file", dir, "--dry-run=client", "-o", "yaml"))(t)
		version := Must(s.TryKubectl(manifest, "replace", "-f", "-", "-o", "jsonpath={.metadata.resourceVersion}"))(t)
		v.awaitAnnotation(v1alpha1.AnnotationConfigMapVersion, version)
		v.awaitMarkedSick("starting")
		v.awaitServing(pods...)
	}
}

func TestCompilerIsLightenedUnlessTheUserChoseOne(t *testing.T) {
	const chosen = "exec cc -O2 -fpic -shared -o %o %s"
	s := newSite(t, nil)
	v := s.addVarnish("a")
	command := func() string { return Must(v.dial().Param(t.Context(), "cc_command"))(t).Value }
	if got := command(); strings.Contains(got, " -O") || strings.Contains(got, " -g") {
		t.Errorf("cc_command is %s", got)
	}
	v.stopAgent()
	v.admin("param.set", "cc_command", chosen)
	v.startAgent()
	v.awaitReady()
	if got := command(); got != chosen {
		t.Errorf("the user's cc_command became %s", got)
	}
}

// After a forced deletion, an agent runs on for a while beside a pod that has its name.
func TestAgentLeavesItsSuccessorAlone(t *testing.T) {
	s := newSite(t, nil)
	pods := s.addBackends("a0")
	v := s.addVarnish("a")
	v.awaitAnnotation(v1alpha1.AnnotationActiveVCL, ".+")

	Check(t, c.Kube.CoreV1().Pods(s.Namespace).Delete(t.Context(), v.name, *metav1.NewDeleteOptions(0)))
	s.createPod(s.Namespace, v.name, "b", s.vc.PodLabels(), corev1.Container{Name: "app", Image: "varnish"})
	// Two compiles give the agent the time to report.
	for _, name := range []string{"a1", "a2"} {
		pods = append(pods, s.addBackends(name)...)
		v.awaitServing(pods...)
	}
	if got := v.annotations(); len(got) > 0 {
		t.Errorf("the successor has the old pod's annotations: %v", got)
	}
}
