// Package outcome is how a decision or a failure is explained, in status, Events and the plugin alike.
package outcome

import (
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxMessage keeps a message readable, and fit for an annotation, a condition and an Event.
const maxMessage = 1000

// Outcome is a reason that programs can match, with a message for people.
// It is also an error, for failures that know their reason.
type Outcome struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
}

// New formats a message as fmt.Sprintf does.
func New(reason, format string, args ...any) Outcome {
	return Outcome{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (o Outcome) Error() string { return o.Message }

// Condition returns the outcome as a condition.
func (o Outcome) Condition(conditionType string, status metav1.ConditionStatus) metav1.Condition {
	return metav1.Condition{Type: conditionType, Status: status, Reason: o.Reason, Message: Truncate(o.Message)}
}

// Truncate bounds a message, which may quote what users or servers wrote.
func Truncate(message string) string {
	if len(message) > maxMessage {
		message = message[:maxMessage] + "..."
	}
	return strings.ToValidUTF8(message, "?")
}
