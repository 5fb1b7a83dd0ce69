package sizing

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/internal/outcome"
)

const (
	butlerPrefix   = "vpa-butler.cloud.sap/"
	zonewisePrefix = "vpa.zonewise.io/"
)

// Annotations on a workload, a VarnishCluster or a namespace.
const (
	AnnotationUpdateMode          = butlerPrefix + "update-mode"
	AnnotationControlledValues    = butlerPrefix + "controlled-values"
	AnnotationMainContainer       = butlerPrefix + "main-container"
	AnnotationEnabled             = zonewisePrefix + "enabled"
	AnnotationControlledResources = zonewisePrefix + "controlled-resources"
	AnnotationExcludedContainers  = zonewisePrefix + "excluded-containers"
)

var annotationKeys = []string{
	AnnotationUpdateMode, AnnotationControlledValues, AnnotationMainContainer,
	AnnotationEnabled, AnnotationControlledResources, AnnotationExcludedContainers,
}

// maxExcluded bounds the entries that one annotation adds to a VPA.
const maxExcluded = 100

// Settings are a workload's defaults with all annotations applied.
type Settings struct {
	Defaults
	// ModeReason says where Mode comes from.
	ModeReason string
	// DisabledBy names the object that opts the workload out, if one does.
	DisabledBy string
	Resources  ResourceSet
	Main       string
	Excluded   []string
}

// turnOff turns scaling off for a cause that makes it unsafe.
func (s *Settings) turnOff(reason string) { s.Mode, s.ModeReason = vpav1.UpdateModeOff, reason }

func ourAnnotations(all map[string]string) map[string]string {
	var ours map[string]string
	for key, value := range all {
		if strings.HasPrefix(key, butlerPrefix) || strings.HasPrefix(key, zonewisePrefix) {
			if ours == nil {
				ours = map[string]string{}
			}
			ours[key] = value
		}
	}
	return ours
}

// layer is the annotations of one object.
type layer struct {
	object      Ref
	annotations map[string]string
}

// resolver reads settings from layers, of which the first with a key decides it.
type resolver struct {
	Settings
	layers     []layer
	containers []string
	warnings   []outcome.Outcome
	// ambiguous is set when a mistake leaves open how much scaling its author wanted.
	ambiguous bool
}

func resolve(in *Input) (Settings, []outcome.Outcome) {
	w := in.Workload
	r := resolver{
		Settings: Settings{Defaults: in.Defaults, ModeReason: "set by the operator's flags", Resources: ResourceSet{true, true}},
		layers:   []layer{{w.Ref, w.Annotations}, {Ref{kindNamespace, in.NamespaceName}, in.Namespace.Annotations}},
	}
	if in.VarnishCluster != nil {
		r.layers = slices.Insert(r.layers, 0, layer{w.Target(), in.VarnishCluster.Annotations})
	}
	for _, c := range w.Pod.Containers {
		r.containers = append(r.containers, c.Name)
	}

	r.checkKeys(w)
	r.read(AnnotationEnabled, r.setEnabled)
	r.read(AnnotationControlledValues, r.setValues)
	r.read(AnnotationControlledResources, r.setResources)
	r.read(AnnotationMainContainer, r.setMain)
	r.read(AnnotationExcludedContainers, r.setExcluded)
	r.read(AnnotationUpdateMode, func(text string, from Ref) string { return r.setMode(text, from, in.Modes) })

	switch {
	case r.ambiguous:
		r.turnOff("held until the mistyped annotation is fixed")
	case !slices.Contains(in.Modes, r.Mode):
		r.warnings = append(r.warnings, outcome.New(ReasonUnsupportedMode,
			"The installed VPA does not know the update mode %s, %s, so the mode is Off. Upgrade VPA, or use %s.", r.Mode, r.ModeReason, oneOf(in.Modes)))
		r.turnOff("the installed VPA does not know " + string(r.Mode))
	case in.VarnishCluster != nil && Evicts(r.Mode) && in.VarnishCluster.Annotations[AnnotationUpdateMode] == "":
		r.Mode, r.ModeReason = vpav1.UpdateModeInitial, fmt.Sprintf("in place of %s, since only the VarnishCluster itself can ask to evict its cache", r.Mode)
	}
	return r.Settings, r.warnings
}

const kindNamespace = "Namespace"

// Evicts reports whether a mode may evict pods. One that we do not know may.
func Evicts(mode vpav1.UpdateMode) bool {
	return changesRunningPods(mode) && mode != vpav1.UpdateModeInPlace
}

func changesRunningPods(mode vpav1.UpdateMode) bool {
	return mode != vpav1.UpdateModeOff && mode != vpav1.UpdateModeInitial
}

// read passes a key's value to set, which returns advice if the value is wrong.
func (r *resolver) read(key string, set func(text string, from Ref) (advice string)) {
	for _, l := range r.layers {
		if text, ok := l.annotations[key]; ok {
			if advice := set(text, l.object); advice != "" {
				r.invalid(key, "Annotation %s on %s has the value %.80q: %s.", key, l.object, text, advice)
			}
			return
		}
	}
}

// invalid reports a mistake in the annotation that key is, or was meant to be.
func (r *resolver) invalid(key, format string, args ...any) {
	mistake := outcome.New(ReasonInvalidAnnotation, format, args...)
	// These four are how people say what must not be touched, so no fallback is safe.
	switch key {
	case AnnotationUpdateMode, AnnotationEnabled, AnnotationControlledResources, AnnotationExcludedContainers:
		r.ambiguous = true
		mistake.Message += " The update mode is Off until then."
	}
	r.warnings = append(r.warnings, mistake)
}

func (r *resolver) checkKeys(w *Workload) {
	for _, l := range r.layers {
		for _, key := range slices.Sorted(maps.Keys(l.annotations)) {
			if slices.Contains(annotationKeys, key) {
				continue
			}
			meant := slices.IndexFunc(annotationKeys, func(known string) bool {
				_, near := closest(path.Base(key), []string{path.Base(known)})
				return near
			})
			if meant >= 0 {
				r.invalid(annotationKeys[meant], "Annotation %s on %s is unknown: rename it to %s.", key, l.object, annotationKeys[meant])
			} else {
				r.invalid(key, "Annotation %s on %s is unknown: use %s.", key, l.object, oneOf(annotationKeys))
			}
		}
	}
	for _, key := range w.Misplaced {
		r.warnings = append(r.warnings, outcome.New(ReasonMisplacedAnnotation,
			"Annotation %s has no effect on the pod template: move it to metadata.annotations of %s.", key, w.Target()))
	}
}

func (r *resolver) setEnabled(text string, from Ref) string {
	enabled, err := strconv.ParseBool(strings.TrimSpace(text))
	if err != nil {
		return `use "true" or "false"`
	}
	if !enabled {
		r.DisabledBy = from.String()
	}
	return ""
}

// setMode is strict about case and spaces. vpa_butler ignores "recreate", and reading it as
// Recreate would start evictions on the day of the move.
func (r *resolver) setMode(text string, from Ref, accepted []vpav1.UpdateMode) string {
	mode := vpav1.UpdateMode(text)
	if !slices.Contains(accepted, mode) && !slices.Contains(KnownModes, mode) {
		return advise(text, accepted)
	}
	r.Mode, r.ModeReason = mode, "set by "+from.String()
	return ""
}

func (r *resolver) setValues(text string, _ Ref) string {
	if !slices.Contains(knownValues, vpav1.ContainerControlledValues(text)) {
		return advise(text, knownValues)
	}
	r.Values = vpav1.ContainerControlledValues(text)
	return ""
}

func (r *resolver) setResources(text string, _ Ref) string {
	const advice = `use "cpu", "memory" or "cpu,memory"`
	var chosen ResourceSet
	for _, name := range splitList(text) {
		if !chosen.add(corev1.ResourceName(name)) {
			return advice
		}
	}
	if chosen == (ResourceSet{}) {
		return advice
	}
	r.Resources = chosen
	return ""
}

func (r *resolver) setMain(text string, from Ref) string {
	switch name := strings.TrimSpace(text); {
	case slices.Contains(r.containers, name):
		r.Main = name
	case name != "" && from.Kind != kindNamespace: // not every workload in a namespace need have it
		return "that names no container; " + advise(name, r.containers)
	}
	return ""
}

// setExcluded accepts names that the template lacks, since webhooks inject containers.
func (r *resolver) setExcluded(text string, from Ref) string {
	names := slices.Compact(slices.Sorted(slices.Values(splitList(text))))
	if len(names) > maxExcluded {
		return fmt.Sprintf("list at most %d containers", maxExcluded)
	}
	others := slices.DeleteFunc(slices.Clone(r.containers), func(name string) bool { return slices.Contains(names, name) })
	for _, name := range names {
		if len(validation.IsDNS1123Label(name)) > 0 {
			return "list container names, separated by commas"
		}
		if meant, near := closest(name, others); near && from.Kind != kindNamespace && !slices.Contains(r.containers, name) {
			return fmt.Sprintf("%q names no container; did you mean %q", name, meant)
		}
	}
	r.Excluded = names
	return ""
}

func splitList(text string) []string {
	return strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}
