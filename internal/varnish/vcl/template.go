package vcl

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/template"
	"text/template/parse"
)

// parseTemplate returns a template that stays within a budget.
//
// text/template cannot be cancelled, and a loop or a recursion that prints nothing never reaches
// our code. So each loop's body gets an empty text, on which the writer checks the time, and each
// template is put between {{enter}} and {{leave}}, which count the depth.
func parseTemplate(key, text string, b *budget) (*template.Template, error) {
	root, err := template.New(key).Option("missingkey=error").Funcs(b.functions()).Parse(text)
	if err != nil {
		return nil, err
	}
	// They are added after parsing, so that the user's text cannot call them.
	depthFuncs := template.FuncMap{"enter": b.enter, "leave": b.leave}
	calls := template.Must(template.New(key).Funcs(depthFuncs).Parse("{{enter}}{{leave}}")).Root.Nodes
	enter, leave := calls[:1], calls[1:]
	for _, t := range root.Funcs(depthFuncs).Templates() {
		t.Root.Nodes = slices.Concat(enter, t.Root.Nodes, leave)
		walk(t.Root, func(node parse.Node) {
			if loop, ok := node.(*parse.RangeNode); ok {
				loop.List.Nodes = slices.Insert(loop.List.Nodes, 0, parse.Node(&parse.TextNode{}))
			}
		})
	}
	return root, nil
}

func execute(t *template.Template, data Data, b *budget) (string, error) {
	var out strings.Builder
	err := t.Execute(io.MultiWriter(b, &out), data)
	for _, limit := range []error{errOutput, errTime, errDepth} {
		if errors.Is(err, limit) {
			return "", fmt.Errorf("template: %s: %w", t.Name(), limit)
		}
	}
	return out.String(), err
}

// walk visits each node of a list, and of the lists within it.
func walk(list *parse.ListNode, visit func(parse.Node)) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		visit(node)
		var branch parse.BranchNode
		switch node := node.(type) {
		case *parse.IfNode:
			branch = node.BranchNode
		case *parse.WithNode:
			branch = node.BranchNode
		case *parse.RangeNode:
			branch = node.BranchNode
		}
		walk(branch.List, visit)
		walk(branch.ElseList, visit)
	}
}
