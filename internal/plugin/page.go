package plugin

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"strings"
	"text/tabwriter"
	"unicode"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxRows keeps a list that grows with the cluster to a screen. JSON and YAML have every row.
const maxRows = 10

// page is a report as text.
type page struct {
	bytes.Buffer
	// stderr holds notes, so that the page itself can be piped.
	stderr strings.Builder
}

// heading starts a paragraph at the margin. All else is indented under one.
func (p *page) heading(format string, args ...any) {
	if p.Len() > 0 {
		p.gap()
	}
	p.WriteString(printable(fmt.Sprintf(format, args...)) + "\n")
}

func (p *page) gap() { p.WriteByte('\n') }

func (p *page) line(format string, args ...any) { p.table([]string{fmt.Sprintf(format, args...)}) }

// table aligns rows in columns.
func (p *page) table(rows ...[]string) {
	var aligned bytes.Buffer
	columns := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		fmt.Fprintln(columns, "  "+strings.Join(row, "\t"))
	}
	_ = columns.Flush() // it writes to memory
	for line := range strings.Lines(aligned.String()) {
		p.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

// facts prints pairs of a label and a text, and wraps the texts.
func (p *page) facts(pairs ...[]string) {
	const width = 80
	var rows [][]string
	for _, pair := range pairs {
		label, line := pair[0], ""
		for word := range strings.FieldsSeq(pair[1]) {
			if line != "" && len(line)+len(word) > width {
				rows, label, line = append(rows, row(label, line)), "", ""
			}
			line += word + " "
		}
		rows = append(rows, row(label, line))
	}
	p.table(rows...)
}

// shortTable prints a header and at most maxRows rows.
func (p *page) shortTable(header []string, rows [][]string) {
	p.table(append([][]string{header}, rows[:min(len(rows), maxRows)]...)...)
	if len(rows) > maxRows {
		p.line("and %d more; -o yaml lists them all", len(rows)-maxRows)
	}
}

func row(cells ...string) []string { return cells }

// printable keeps text from the cluster on one line, and from steering the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// conditionRows gives a line to each condition, with its reason if that says more than its status.
func conditionRows(conditions []metav1.Condition) (rows [][]string) {
	for _, c := range conditions {
		if c.Status == metav1.ConditionTrue && c.Type != "Ready" && c.Type != "Stalled" {
			continue
		}
		state := string(c.Status)
		if c.Reason != c.Type {
			state += " (" + c.Reason + ")"
		}
		if c.Message != "" {
			state += ": " + c.Message
		}
		rows = append(rows, row(c.Type, state))
	}
	if len(conditions) == 0 {
		rows = append(rows, row("Ready", "Unknown: there is no status yet. Is the operator running?"))
	}
	return rows
}

// bar draws a share from 0 to 1. A share above zero always shows.
func bar(share float64) string {
	const width = 20
	filled := int(math.Round(share * width))
	if share > 0 && filled == 0 {
		return "▏" + strings.Repeat("·", width-1)
	}
	return strings.Repeat("█", filled) + strings.Repeat("·", width-filled)
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func zoneName(zone string) string { return cmp.Or(zone, "(no zone)") }

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// tally counts things of which not all may be working.
type tally struct {
	Ready int `json:"ready"`
	Total int `json:"total"`
}

func (t *tally) add(ready bool) {
	t.Total++
	if ready {
		t.Ready++
	}
}

func (t tally) String() string {
	if t.Total == 0 {
		return "-"
	}
	return fmt.Sprintf("%d/%d", t.Ready, t.Total)
}

// change shows two values, or one if they are the same.
func change(before, after string) string {
	if before == after {
		return before
	}
	return before + " → " + after
}

// some names the first few of a list.
func some(names []string) string {
	const shown = 3
	if len(names) <= shown {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
}
