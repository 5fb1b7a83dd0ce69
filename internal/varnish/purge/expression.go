package purge

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const (
	// maxExpression keeps a list well under the 64 KiB that PCRE compiles it into at most.
	maxExpression = 8 << 10
	// maxNesting is well under the 250 parentheses that PCRE nests.
	maxNesting = 50
)

// quote returns an expression for exactly these bytes. It has no space, which would end a ban's argument.
func quote(text string) string { return quoteBytes(text, `\x%02x`) }

// quotePath lets a space or an accent match in each form in which clients send it.
func quotePath(path string) string { return quoteBytes(path, `(?:\x%02[1]x|(?i:%%%02[1]x))`) }

func quoteBytes(text, unusual string) string {
	var out strings.Builder
	for _, c := range []byte(regexp.QuoteMeta(text)) {
		if c == ' ' || c > unicode.MaxASCII {
			fmt.Fprintf(&out, unusual, c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

// anyOf returns expressions that together match each of words. A ban has no "or" of its own.
func anyOf(words []string, quote func(string) string) (expressions []string) {
	words = slices.Compact(slices.Sorted(slices.Values(words)))
	for len(words) > 0 {
		n, length := 1, len(quote(words[0]))
		for ; n < len(words); n++ {
			if length += len(quote(words[n])) + len("|"); length > maxExpression {
				break
			}
		}
		expressions, words = append(expressions, trie(words[:n], quote, maxNesting)), words[n:]
	}
	return expressions
}

// trie shares the prefixes of sorted words, so that a thousand cost a match little more than one.
func trie(words []string, quote func(string) string, nesting int) string {
	first, last := words[0], words[len(words)-1]
	if len(words) == 1 {
		return quote(first)
	}
	shared := 0
	for shared < len(first) && first[shared] == last[shared] {
		shared++
	}
	var groups [][]string
	for _, word := range words {
		rest, n := word[shared:], len(groups)
		if n > 0 && nesting > 0 && groups[n-1][0] != "" && groups[n-1][0][0] == rest[0] {
			groups[n-1] = append(groups[n-1], rest)
		} else {
			groups = append(groups, []string{rest})
		}
	}
	branches := make([]string, len(groups))
	for i, group := range groups {
		branches[i] = trie(group, quote, nesting-1)
	}
	return quote(first[:shared]) + "(?:" + strings.Join(branches, "|") + ")"
}

// notAfter and notBefore return expressions for Unix milliseconds, since a ban cannot compare a header's number.
func notAfter(t time.Time) string {
	return compareDigits(t, func(digit byte) (byte, byte) { return '0', digit - 1 })
}

func notBefore(t time.Time) string {
	return compareDigits(t, func(digit byte) (byte, byte) { return digit + 1, '9' })
}

func compareDigits(t time.Time, decisive func(digit byte) (from, to byte)) (expression string) {
	for _, digit := range slices.Backward([]byte(strconv.FormatInt(t.UnixMilli(), 10))) {
		expression = string(digit) + expression
		if from, to := decisive(digit); from <= to {
			expression = fmt.Sprintf(`(?:%s|[%c-%c])`, expression, from, to)
		}
	}
	return expression + `\d*`
}
