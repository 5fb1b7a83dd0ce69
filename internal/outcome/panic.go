package outcome

import (
	"fmt"
	"runtime/debug"
)

// Recover, when deferred, turns a panic into the function's error. Each goroutine that a sync or
// a request starts needs it, because a panic there would end the whole process.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}
