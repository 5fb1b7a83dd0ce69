package vcl

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/template"
	"text/template/parse"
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

// maxOrigins is far above what MaxBackends needs, and keeps a runaway loop of newlines small.
const maxOrigins = 1 << 19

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
	deadline        time.Time
}

func newBudget() *budget {
	return &budget{output: MaxOutput, strings: MaxOutput, deadline: time.Now().Add(MaxTime)}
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

// execution is the writer of one template. text/template cannot be interrupted and does not say
// where output comes from, but it hands each text node's own bytes to Write. So their address
// tells the line, and empty nodes that we add give control back to us in each loop and call.
type execution struct {
	*budget
	key, source string
	out         strings.Builder
	// starts maps a text node's first byte to its offset in the source.
	starts            map[*byte]int
	enter, leave, lap [1]byte
	depth             int
	origins           []origin
}

// origin says that the output from offset out on is a copy of length bytes of the template from offset in.
type origin struct{ out, in, length int32 }

func execute(key, source string, data Data, b *budget) (*file, error) {
	root, err := template.New(key).Option("missingkey=error").Funcs(b.functions()).Parse(source)
	if err != nil {
		return nil, err
	}
	e := &execution{budget: b, key: key, source: source, starts: map[*byte]int{}}
	for _, t := range root.Templates() {
		e.instrument(t.Root)
		t.Root.Nodes = append(append([]parse.Node{signal(&e.enter)}, t.Root.Nodes...), signal(&e.leave))
	}
	if err := root.Execute(e, data); err != nil {
		return nil, err
	}
	return &file{key: key, text: e.out.String(), template: source, origins: e.origins}, nil
}

func signal(which *[1]byte) parse.Node {
	return &parse.TextNode{NodeType: parse.NodeText, Text: which[:]}
}

func (e *execution) instrument(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch *parse.BranchNode
		switch node := node.(type) {
		case *parse.TextNode:
			if len(node.Text) > 0 {
				e.starts[&node.Text[0]] = int(node.Pos)
			}
			continue
		case *parse.IfNode:
			branch = &node.BranchNode
		case *parse.WithNode:
			branch = &node.BranchNode
		case *parse.RangeNode:
			branch = &node.BranchNode
		default:
			continue
		}
		e.instrument(branch.List)
		e.instrument(branch.ElseList)
		if branch.NodeType == parse.NodeRange {
			branch.List.Nodes = append([]parse.Node{signal(&e.lap)}, branch.List.Nodes...)
		}
	}
}

func (e *execution) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	var exceeded error
	switch &p[0] {
	case &e.enter[0]:
		if e.depth++; e.depth > MaxDepth {
			exceeded = errDepth
		}
	case &e.leave[0]:
		e.depth--
	case &e.lap[0]:
	default:
		if e.output -= len(p); e.output < 0 {
			exceeded = errOutput
			break
		}
		// Only a node that starts a line can be a line's origin; the others would just take memory.
		if in, ok := e.starts[&p[0]]; ok && (len(e.origins) == 0 || strings.Contains(e.source[in:in+len(p)], "\n")) && len(e.origins) < maxOrigins {
			e.origins = append(e.origins, origin{out: int32(e.out.Len()), in: int32(in), length: int32(len(p))})
		}
		e.out.Write(p)
	}
	if exceeded == nil && time.Now().After(e.deadline) {
		exceeded = errTime
	}
	if exceeded != nil {
		return 0, fmt.Errorf("template: %s: %w", e.key, exceeded)
	}
	return len(p), nil
}
