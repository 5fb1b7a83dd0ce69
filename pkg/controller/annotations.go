package controller

import (
	"maps"
	"slices"
	"strings"
)

// appliedKeysAnnotation lists the annotations that we set, so that we can take ours away
// again and leave those of other controllers.
const appliedKeysAnnotation = "zonewise.io/applied-annotations"

// MarkAnnotations returns a copy of annotations that marks them all as ours.
func MarkAnnotations(annotations map[string]string) map[string]string {
	marked := map[string]string{}
	maps.Copy(marked, annotations)
	if len(annotations) > 0 {
		marked[appliedKeysAnnotation] = strings.Join(slices.Sorted(maps.Keys(annotations)), ",")
	}
	return marked
}

// OverlayAnnotations returns a copy of live with its marked annotations replaced by those of desired.
func OverlayAnnotations(live, desired map[string]string) map[string]string {
	result := map[string]string{}
	maps.Copy(result, live)
	for _, key := range markedKeys(live) {
		delete(result, key)
	}
	for _, key := range markedKeys(desired) {
		result[key] = desired[key]
	}
	return result
}

func markedKeys(annotations map[string]string) []string {
	keys, marked := annotations[appliedKeysAnnotation]
	if !marked {
		return nil
	}
	return append(strings.Split(keys, ","), appliedKeysAnnotation)
}
