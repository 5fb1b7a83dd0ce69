package sizing

import (
	"fmt"
	"strings"
)

// The reasons of warnings, and of the Events that carry them.
const (
	ReasonInvalidAnnotation   = "InvalidVPAAnnotation"
	ReasonMisplacedAnnotation = "MisplacedVPAAnnotation"
	ReasonUnsupportedMode     = "UnsupportedUpdateMode"
	ReasonNoViableNode        = "NoViableNode"
	ReasonCapAtMinimum        = "CapAtMinimum"
	ReasonMinimumLowered      = "MinimumLowered"
	ReasonConfigUnsupported   = "ConfigUnsupported"
)

// advise says what to write in place of text.
func advise[T ~string](text string, choices []T) string {
	if meant, ok := closest(text, choices); ok {
		return fmt.Sprintf("did you mean %q? Use %s", meant, oneOf(choices))
	}
	return "use " + oneOf(choices)
}

func oneOf[T ~string](choices []T) string {
	var text strings.Builder
	for i, choice := range choices {
		switch {
		case i == 0:
		case i == len(choices)-1:
			text.WriteString(" or ")
		default:
			text.WriteString(", ")
		}
		text.WriteString(string(choice))
	}
	return text.String()
}

// closest returns the choice that text is most likely a typo of.
func closest[T ~string](text string, choices []T) (meant T, ok bool) {
	const maxEdits = 2
	text = strings.ToLower(strings.TrimSpace(text))
	best := maxEdits + 1
	for _, choice := range choices {
		if len(text) > len(choice)+maxEdits {
			continue
		}
		if edits := editDistance(text, strings.ToLower(string(choice))); edits < best && 2*edits <= len(choice) {
			meant, best = choice, edits
		}
	}
	return meant, best <= maxEdits
}

func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
