package purge

import (
	"errors"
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

// matchPattern returns an expression that matches whatever pattern does, within maxSteps.
func matchPattern(pattern string) (string, error) {
	if wholeURL.MatchString(strings.TrimPrefix(pattern, "^")) {
		return "", errors.New("pattern is matched against the path and query only: give the host separately")
	}
	if strings.ContainsFunc(pattern, func(r rune) bool { return r > unicode.MaxASCII }) {
		return "", errors.New("pattern is matched against the URL as clients send it: write accents percent-encoded, such as %C3%A9")
	}
	re, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return "", fmt.Errorf("pattern: %w", err)
	}
	trimStars(re)
	// The parser merges alternatives such as \w|\d, so only its own text has the cost that we work out.
	// A space would end the ban's argument.
	expression := strings.ReplaceAll(re.String(), " ", `\x20`)
	switch {
	case costOf(re, longestURL).steps <= maxSteps:
		return expression, nil
	case costOf(re, longURL).steps <= maxSteps:
		return fmt.Sprintf("^.{%d}|%s", longURL, expression), nil
	default:
		return "", errors.New("pattern can match in so many ways that it could crash Varnish: use at most two wildcards such as .*, and none inside a repeated group")
	}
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
