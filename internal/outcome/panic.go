package outcome

import (
	"fmt"
	"runtime/debug"
)

// Recover turns a panic into the error of the function that defers it. Each goroutine that a
// sync or a request starts needs it, because a panic there would end the whole process.
func Recover(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
	}
}
