package controller

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
)

// appliedKeysAnnotation lists the annotations that we set, so that we can take ours away
// again and leave those of other controllers.
const appliedKeysAnnotation = "zonewise.io/applied-annotations"

// MarkAnnotations returns a copy of annotations that marks them all as ours.
func MarkAnnotations(annotations map[string]string) map[string]string {
	marked := labels.Merge(annotations, nil)
	if len(annotations) > 0 {
		marked[appliedKeysAnnotation] = ListKeys(annotations)
	}
	return marked
}

// OverlayAnnotations returns a copy of live with its marked annotations replaced by those of desired.
func OverlayAnnotations(live, desired map[string]string) map[string]string {
	result := WithoutListed(live, live[appliedKeysAnnotation]+","+appliedKeysAnnotation)
	if keys, marked := desired[appliedKeysAnnotation]; marked {
		for key := range strings.SplitSeq(keys+","+appliedKeysAnnotation, ",") {
			result[key] = desired[key]
		}
	}
	return result
}

// ListKeys names the labels or annotations that we set, for WithoutListed.
func ListKeys(set map[string]string) string { return strings.Join(slices.Sorted(maps.Keys(set)), ",") }

// WithoutListed returns a copy of set without the keys in list.
func WithoutListed(set map[string]string, list string) map[string]string {
	result := labels.Merge(set, nil)
	for key := range strings.SplitSeq(list, ",") {
		delete(result, key)
	}
	return result
}
