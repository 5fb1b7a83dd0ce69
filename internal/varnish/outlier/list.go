package outlier

import (
	"strconv"
	"strings"
)

// maxListed keeps a pod's annotation small when a large zone is lost.
const maxListed = 20

// List is what an agent reports of its ejections.
type List struct {
	Pods []Listed
	// More counts those that did not fit.
	More int
}

// Listed is an ejected pod, as NAMESPACE/NAME.
type Listed struct {
	Pod    string
	Reason Reason
}

// Add adds a pod, or counts it if the list is full.
func (l *List) Add(pod string, reason Reason) {
	if len(l.Pods) == maxListed {
		l.More++
		return
	}
	l.Pods = append(l.Pods, Listed{pod, reason})
}

// String returns the list in the form of v1alpha1.AnnotationEjected.
func (l List) String() string {
	var entries []string
	for _, listed := range l.Pods {
		entries = append(entries, listed.Pod+"="+string(listed.Reason))
	}
	if l.More > 0 {
		entries = append(entries, "+"+strconv.Itoa(l.More))
	}
	return strings.Join(entries, ",")
}

// ParseList reads what String returns, and skips anything else.
func ParseList(text string) (l List) {
	for entry := range strings.SplitSeq(text, ",") {
		if pod, reason, ok := strings.Cut(entry, "="); ok {
			l.Add(pod, Reason(reason))
		} else if more, err := strconv.Atoi(entry); err == nil && more > 0 {
			l.More += more
		}
	}
	return l
}
