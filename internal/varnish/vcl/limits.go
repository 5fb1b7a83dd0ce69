package vcl

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"time"
)

// The limits of one rendering, over all its templates.
const (
	// MaxBackends is the most pods that a VCL is rendered for.
	MaxBackends = 5000
	// MaxOutput bounds the bytes that templates write, and again the strings that they build.
	MaxOutput = 16 << 20
	// MaxTime bounds how long templates run.
	MaxTime = 2 * time.Second
	// MaxDepth bounds how deep templates call each other.
	MaxDepth = 100
)

var (
	errOutput = fmt.Errorf("the templates produce more than the limit of %d MiB", MaxOutput>>20)
	errTime   = fmt.Errorf("the templates run longer than the limit of %s", MaxTime)
	errDepth  = fmt.Errorf("the templates call each other deeper than the limit of %d", MaxDepth)

	// verbFlags finds the widths and precisions in a printf format.
	verbFlags = regexp.MustCompile(`%[^a-zA-Z%]+`)
	amount    = regexp.MustCompile(`\d+|\*`)
)

// budget is what is left of the limits.
type budget struct {
	output, strings int
	depth           int
	deadline        time.Time
}

func newBudget() *budget {
	return &budget{output: MaxOutput, strings: MaxOutput, depth: MaxDepth, deadline: time.Now().Add(MaxTime)}
}

// enter is called when a template starts, and leave when it ends. Both print nothing.
func (b *budget) enter() (string, error) {
	if b.depth--; b.depth < 0 {
		return "", errDepth
	}
	return "", nil
}

func (b *budget) leave() string {
	b.depth++
	return ""
}

// Write counts output, and fails once there is too much of it or the time is up.
func (b *budget) Write(p []byte) (int, error) {
	if b.output -= len(p); b.output < 0 {
		return 0, errOutput
	}
	if time.Now().After(b.deadline) {
		return 0, errTime
	}
	return len(p), nil
}

// functions replaces the built-in functions that return strings, with which a template could
// fill the memory without writing a byte. Their signatures are text/template's.
func (b *budget) functions() template.FuncMap {
	metered := func(copies, padding int, args []any, build func(...any) string) (string, error) {
		most := padding
		for _, arg := range args {
			if text, ok := arg.(string); ok {
				most += copies * len(text)
			} else {
				most += (copies + padding) * len(fmt.Sprint(arg)) // each element of a list is padded
			}
			if most > b.strings {
				break
			}
		}
		if most > b.strings {
			return "", errOutput
		}
		built := build(args...)
		b.strings -= len(built)
		return built, nil
	}
	functions := template.FuncMap{"printf": func(format string, args ...any) (string, error) {
		return metered(strings.Count(format, "%"), widest(format), args, func(args ...any) string { return fmt.Sprintf(format, args...) })
	}}
	for name, build := range map[string]func(...any) string{
		"print": fmt.Sprint, "println": fmt.Sprintln,
		"html": template.HTMLEscaper, "js": template.JSEscaper, "urlquery": template.URLQueryEscaper,
	} {
		functions[name] = func(args ...any) (string, error) { return metered(1, 0, args, build) }
	}
	return functions
}

// widest returns the most padding that a printf format can ask for.
func widest(format string) int {
	const fmtMaxWidth = 1e6
	size := 0
	for _, flags := range verbFlags.FindAllString(format, -1) {
		for _, number := range amount.FindAllString(flags, -1) {
			width, err := strconv.Atoi(number)
			if err != nil {
				width = fmtMaxWidth
			}
			size += min(width, 10*fmtMaxWidth)
		}
	}
	return size
}
