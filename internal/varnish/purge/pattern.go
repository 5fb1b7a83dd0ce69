package purge

import (
	"fmt"
	"math"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode"
)

// varnishd's regular expressions backtrack, and a ban that takes ten million steps on one URL
// crashes it, with the whole cache. As little as ^/(\w+/?)*$ does that on an ordinary URL.
const (
	maxSteps = 8e6
	// longestURL is varnishd's default limit for a whole request.
	longestURL = 32 << 10
	// longURL is the length from which a pattern that is safe only on shorter URLs matches untried.
	longURL = 1000
)

// checkURLPattern says what is wrong with a pattern for URLs, if anything.
func checkURLPattern(field, pattern string) error {
	if wholeURL.MatchString(strings.TrimPrefix(pattern, "^")) {
		return fmt.Errorf("%s is matched against the path and query only: give the host separately", field)
	}
	_, err := bounded(field, pattern, wholeText)
	return err
}

// anchoring says where the ^ and the $ of a pattern match.
type anchoring bool

const (
	wholeText anchoring = false
	// anyWord is for a header that holds several values, with spaces or commas between them.
	anyWord anchoring = true
)

// expression is a regular expression, and the most steps that it takes at one position.
type expression struct {
	text  string
	steps float64
}

// bounded returns an expression that matches whatever pattern does, within maxSteps.
func bounded(field, pattern string, anchors anchoring) (expression, error) {
	if strings.ContainsFunc(pattern, func(r rune) bool { return r > unicode.MaxASCII }) {
		return expression{}, fmt.Errorf("%s is matched against what clients send: write accents percent-encoded, such as %%C3%%A9", field)
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return expression{}, fmt.Errorf("%s: %w", field, err)
	}
	trimStars(re)
	if anchors == anyWord {
		anchorOnSeparators(re)
	}
	// The parser merges alternatives such as \w|\d, so only its own text has the cost that we work out.
	// A space would end the ban's argument.
	text := strings.ReplaceAll(re.String(), " ", `\x20`)
	switch long, short := costOf(re, longestURL).steps, costOf(re, longURL).steps; {
	case long <= maxSteps && anchors == wholeText:
		return expression{text, long}, nil
	case long <= maxSteps:
		// Several values may be longer than any one.
		return expression{fmt.Sprintf("^.{%d}|%s", longestURL, text), long}, nil
	case short <= maxSteps:
		return expression{fmt.Sprintf("^.{%d}|%s", longURL, text), short}, nil
	default:
		return expression{}, fmt.Errorf("%s can match in so many ways that it could crash Varnish: use at most two wildcards such as .*, and none inside a repeated group", field)
	}
}

func anchorOnSeparators(re *syntax.Regexp) {
	for _, sub := range re.Sub {
		anchorOnSeparators(sub)
	}
	if anchor := *re; anchor.Op == syntax.OpBeginText || anchor.Op == syntax.OpEndText {
		*re = syntax.Regexp{Op: syntax.OpAlternate, Sub: []*syntax.Regexp{&anchor, {Op: syntax.OpCharClass, Rune: []rune{' ', ' ', ',', ','}}}}
	}
}

// join makes alternatives of short expressions. One with a counted repeat stays alone, since PCRE
// may find it too large, and would refuse the others with it.
func join(expressions []expression) (joined []string) {
	const short = 256
	var open expression
	for _, e := range expressions {
		switch group := "(?:" + e.text + ")"; {
		case len(e.text) > short || strings.Contains(e.text, "{"):
			joined = append(joined, e.text)
		case open.text == "":
			open = expression{group, e.steps}
		case open.steps+e.steps+1 > maxSteps || len(open.text)+len(group) > maxExpression/2:
			joined, open = append(joined, open.text), expression{group, e.steps}
		default:
			open = expression{open.text + "|" + group, open.steps + e.steps + 1}
		}
	}
	if open.text != "" {
		joined = append(joined, open.text)
	}
	return joined
}

// trimStars drops a repeat at either end, which a search does not need.
func trimStars(re *syntax.Regexp) {
	for re.Op == syntax.OpConcat && len(re.Sub) > 1 {
		switch last := len(re.Sub) - 1; syntax.OpStar {
		case re.Sub[0].Op:
			re.Sub = re.Sub[1:]
		case re.Sub[last].Op:
			re.Sub = re.Sub[:last]
		default:
			return
		}
	}
}

// cost bounds the work of trying an expression at one position: the steps that it takes itself,
// and the ways in which it can match, after each of which the rest is tried.
type cost struct{ steps, ways float64 }

func (c cost) then(next cost) cost {
	return cost{steps: c.steps + c.ways*next.steps, ways: c.ways * next.ways}
}

func costOf(re *syntax.Regexp, length int) cost {
	switch re.Op {
	case syntax.OpCapture:
		return cost{1, 1}.then(costOf(re.Sub[0], length))
	case syntax.OpAlternate:
		var sum cost
		for _, sub := range re.Sub {
			c := costOf(sub, length)
			sum = cost{sum.steps + c.steps + 1, sum.ways + c.ways}
		}
		return sum
	case syntax.OpConcat:
		whole := cost{0, 1}
		for i, sub := range re.Sub {
			c := costOf(sub, length)
			if i+1 < len(re.Sub) && endsAt(sub, re.Sub[i+1]) {
				c.ways = 1
			}
			whole = whole.then(c)
		}
		return cost{whole.steps + 1, whole.ways}
	case syntax.OpQuest:
		return repeated(costOf(re.Sub[0], length), 0, 1)
	case syntax.OpStar, syntax.OpPlus:
		return repeated(costOf(re.Sub[0], length), 0, length)
	case syntax.OpRepeat:
		if re.Max < 0 {
			return repeated(costOf(re.Sub[0], length), re.Min, re.Min+length)
		}
		return repeated(costOf(re.Sub[0], length), re.Min, re.Max)
	default:
		return cost{0, 1}
	}
}

func repeated(once cost, least, most int) cost {
	// No round starts more often than the last one does.
	starts := math.Pow(once.ways, float64(most-1))
	return cost{steps: float64(most) * starts * (once.steps + 1), ways: float64(most-least+1) * starts * once.ways}
}

// endsAt reports that a repeated class cannot take the first character of next, as in [^/]+/,
// so that only its longest match goes on.
func endsAt(repeat, next *syntax.Regexp) bool {
	for repeat.Op == syntax.OpCapture {
		repeat = repeat.Sub[0]
	}
	if len(repeat.Sub) != 1 || repeat.Sub[0].Op != syntax.OpCharClass || next.Op != syntax.OpLiteral {
		return false
	}
	first := string(next.Rune[0])
	return !regexp.MustCompile(repeat.Sub[0].String()).MatchString(strings.ToLower(first) + strings.ToUpper(first))
}
