package vcl

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"text/template/parse"
)

var (
	// position matches the compiler's ('/etc/varnish/x.vcl' Line 4 Pos 13), and a range's end.
	position = regexp.MustCompile(`\('([^']*)' Line (\d+) Pos \d+\)(?: -- ?(?:\(Pos \d+\))?)?`)
	// lineTag matches what tagLines puts before each line of a template's text. VCL holds no NUL.
	lineTag = regexp.MustCompile(`\x00(\d+)\x00`)
	// noise matches the lines that say nothing about the cause, or only line up in a terminal.
	noise = regexp.MustCompile(`^(Message from VCC-compiler:|Running VCC-compiler failed.*|Could not delete '.*vgc\.sym'.*|VCL compilation failed|[-#]*)$`)
)

// Explain rewrites varnishd's error about this VCL as one line whose positions read
// "key:line", with the ConfigMap's key and, for a template, the template's own line.
func (r *Rendered) Explain(message string) string {
	sourceLines, limits := map[*file][]int{}, newBudget()
	message = position.ReplaceAllStringFunc(message, func(match string) string {
		parts := position.FindStringSubmatch(match)
		line, _ := strconv.Atoi(parts[2]) // too many digits give a line past the end
		f := r.files[fileName(parts[1])]
		if f == nil {
			return fmt.Sprintf("%s:%d:", parts[1], line)
		}
		if _, known := sourceLines[f]; !known && f.template != "" {
			sourceLines[f] = f.sourceLines(r.data, limits)
		}
		if lines := sourceLines[f]; len(lines) > 0 {
			line = lines[min(max(line, 1), len(lines))-1]
		}
		return fmt.Sprintf("%s:%d:", f.key, line)
	})
	var words []string
	for line := range strings.Lines(message) {
		if !noise.MatchString(strings.TrimSpace(line)) {
			words = append(words, strings.Fields(line)...)
		}
	}
	return withCure(strings.Join(words, " "))
}

// sourceLines returns, for each line of the output, the template's line that wrote its start. It
// executes the template again with its text tagged by line, so only a broken VCL has that cost.
func (f *file) sourceLines(data Data, limits *budget) (lines []int) {
	root, err := parseTemplate(f.key, f.template, limits)
	if err != nil {
		return nil
	}
	for _, t := range root.Templates() {
		walk(t.Root, func(node parse.Node) {
			if text, ok := node.(*parse.TextNode); ok && len(text.Text) > 0 {
				text.Text = tagLines(string(text.Text), 1+strings.Count(f.template[:text.Pos], "\n"))
			}
		})
	}
	tagged, err := execute(root, data, limits)
	if err != nil {
		return nil // the tags took it over a limit
	}
	// A line without a tag comes from an action that prints newlines, and belongs to the last tag.
	source := 1
	for text := range strings.SplitSeq(tagged, "\n") {
		if tag := lineTag.FindStringSubmatch(text); tag != nil {
			source, _ = strconv.Atoi(tag[1])
		}
		lines = append(lines, source)
	}
	return lines
}

func tagLines(text string, first int) (tagged []byte) {
	for i, line := range strings.SplitAfter(text, "\n") {
		tagged = fmt.Appendf(tagged, "\x00%d\x00%s", first+i, line)
	}
	return tagged
}
