package vcl

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

var (
	// position matches the compiler's ('/etc/varnish/x.vcl' Line 4 Pos 13), and a range's end.
	position = regexp.MustCompile(`\('([^']*)' Line (\d+) Pos \d+\)(?: -- ?(?:\(Pos \d+\))?)?`)
	// noise matches the lines that say nothing about the cause, or only line up in a terminal.
	noise = regexp.MustCompile(`^(Message from VCC-compiler:|Running VCC-compiler failed.*|Could not delete '.*vgc\.sym'.*|VCL compilation failed|[-#]*)$`)
)

// Explain rewrites varnishd's error about this VCL as one line whose positions read
// "key:line", with the ConfigMap's key and, for a template, the template's own line.
func (r *Rendered) Explain(message string) string {
	message = position.ReplaceAllStringFunc(message, func(match string) string {
		parts := position.FindStringSubmatch(match)
		line, _ := strconv.Atoi(parts[2]) // too many digits give a line past the end
		if f := r.files[path.Base(parts[1])]; f != nil {
			return fmt.Sprintf("%s:%d:", f.key, f.sourceLine(line))
		}
		return fmt.Sprintf("%s:%d:", parts[1], line)
	})
	var words []string
	for line := range strings.Lines(message) {
		if !noise.MatchString(strings.TrimSpace(line)) {
			words = append(words, strings.Fields(line)...)
		}
	}
	return strings.Join(words, " ")
}

// sourceLine returns the template's line that wrote the start of a line of the output.
func (f *file) sourceLine(line int) int {
	if len(f.origins) == 0 {
		return line
	}
	offset := 0
	for text := range strings.Lines(f.text) {
		if line--; line <= 0 {
			break
		}
		offset += len(text)
	}
	// The node that wrote the newline before that line is the last one to start before it.
	i, _ := slices.BinarySearchFunc(f.origins, offset, func(o origin, offset int) int { return int(o.out) - offset })
	o := f.origins[max(i-1, 0)]
	in := int(o.in) + min(max(offset-int(o.out), 0), int(o.length))
	return 1 + strings.Count(f.template[:in], "\n")
}
