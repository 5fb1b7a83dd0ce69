// Package vcl turns a ConfigMap and a cluster's pods into the files that varnishd loads.
package vcl

import (
	_ "embed"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

const templateSuffix = ".tmpl"

// DefaultEntrypoint is the VCL of a new cluster. An agent that is older than the library cannot
// explain why it is missing, but varnishd's error quotes the include's line, comment and all.
//
//go:embed entrypoint.vcl
var DefaultEntrypoint string

// Defaults returns the data of a cluster's first ConfigMap.
func Defaults(entrypoint string) map[string]string {
	return map[string]string{entrypoint: DefaultEntrypoint}
}

// Source is a user's VCL.
type Source struct {
	// Entrypoint names the file to load, without the .tmpl suffix.
	Entrypoint string
	// Files holds plain files and templates by their ConfigMap key.
	Files map[string]string
}

// FromConfigMap includes the ConfigMap's binaryData, which is where kubectl puts a file that
// has a single Latin-1 accent in a comment.
func FromConfigMap(configMap *corev1.ConfigMap, entrypoint string) Source {
	source := Source{Entrypoint: entrypoint, Files: map[string]string{}}
	maps.Copy(source.Files, configMap.Data)
	for key, content := range configMap.BinaryData {
		source.Files[key] = string(content)
	}
	return source
}

// Equal reports whether both sources give the same VCL.
func (s Source) Equal(other Source) bool {
	return s.Entrypoint == other.Entrypoint && maps.Equal(s.Files, other.Files)
}

func (s Source) keys() []string { return slices.Sorted(maps.Keys(s.Files)) }

// text drops a byte-order mark, which varnishd takes for a syntax error.
func (s Source) text(key string) string { return strings.TrimPrefix(s.Files[key], "\uFEFF") }

func (s Source) validate() error {
	for _, key := range s.keys() {
		name, isTemplate := strings.CutSuffix(key, templateSuffix)
		if problems := validation.IsConfigMapKey(name); len(problems) > 0 {
			return fmt.Errorf("%q does not give a file name: %s", key, problems[0])
		}
		if _, clash := s.Files[name]; isTemplate && clash {
			return fmt.Errorf("%s and %s would both be written to %s: remove one", name, key, name)
		}
		utf16 := strings.HasPrefix(s.Files[key], "\xff\xfe") || strings.HasPrefix(s.Files[key], "\xfe\xff")
		if utf16 && (isTemplate || strings.HasSuffix(key, ".vcl")) {
			return fmt.Errorf("%s is saved as UTF-16: save it as UTF-8", key)
		}
	}
	_, plain := s.Files[s.Entrypoint]
	_, templated := s.Files[s.Entrypoint+templateSuffix]
	if !plain && !templated {
		return fmt.Errorf("vcl.entrypointFileName is %s, but the files are %v", s.Entrypoint, s.keys())
	}
	return nil
}
