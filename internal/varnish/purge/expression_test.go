package purge

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

func FuzzAnyOfMatchesOnlyItsWords(f *testing.F) {
	f.Add("node:1,node:12,node:2,node,user", "node:")
	f.Add(`a.b,a|b,a\,(a b`, "axb")
	f.Add("a,aa,aaa,a", "")
	f.Fuzz(func(t *testing.T, list, other string) {
		if strings.ContainsFunc(list+other, func(r rune) bool { return r > '~' }) {
			return // Go's expressions match runes, and PCRE's bytes
		}
		words := strings.Split(list, ",")
		re := regexp.MustCompile(`^(?:` + strings.Join(anyOf(words, quote), "|") + `)$`)
		for _, word := range append(words, other) {
			if got := re.MatchString(word); got != slices.Contains(words, word) {
				t.Errorf("%s gives %t for %q", re, got, word)
			}
		}
	})
}

func TestTimesCompareInBansAndInVCL(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	dir := t.TempDir()
	w, at := openWatermark(dir), time.UnixMilli(1_799_999_990_000)
	for range 100 {
		at = at.Add(time.Duration(random.Int64N(1<<random.IntN(20))) * time.Millisecond)
		if err := w.set(at); err != nil {
			t.Fatal(err)
		}
		atMost, atLeast := regexp.MustCompile("^"+notAfter(at)+"$"), regexp.MustCompile("^"+notBefore(at)+"$")
		for _, offset := range []int64{-600_000, -random.Int64N(100_000), -random.Int64N(100), -1, 0, 1, random.Int64N(1000), 1e9} {
			millis, reached := at.UnixMilli()+offset, false
			for unit := int64(1); unit <= vcl.WatermarkBlock; unit *= 10 {
				_, err := os.Stat(filepath.Join(dir, strconv.FormatInt(millis/unit, 10)))
				reached = reached || err == nil
			}
			text := strconv.FormatInt(millis, 10)
			if reached != (offset <= 0) || atMost.MatchString(text) != (offset <= 0) || atLeast.MatchString(text) != (offset >= 0) {
				t.Fatalf("%d compares wrongly with %d ms after it", at.UnixMilli(), offset)
			}
		}
	}
	if reopened := openWatermark(dir); !reopened.at.Equal(at) || reopened.files.Len() > 60 {
		t.Errorf("the next agent finds %s in %d files, want %s", reopened.at, reopened.files.Len(), at)
	}
}

// VCL counts on this schedule, and cannot tell if it is not kept.
func TestBanIsRepeatedWithinHalfItsAgeUntilTheHorizon(t *testing.T) {
	start := time.UnixMilli(1_800_000_000_007)
	h := history{{targets: everything, first: start, last: start, period: vcl.RepeatInterval}}
	last, count := start, 0
	for now := start.Truncate(vcl.RepeatInterval).Add(vcl.RepeatInterval); len(h) > 0; now = now.Add(vcl.RepeatInterval) {
		if len(h.repetitions(layout{Stamped: true}, now)) > 0 {
			if pause := now.Sub(last); pause > max(vcl.RepeatInterval, last.Sub(start)/2) {
				t.Errorf("at the age of %s comes a pause of %s", last.Sub(start), pause)
			}
			last, count = now, count+1
		}
		h = h.repeated(now)
	}
	if last.Sub(start) < vcl.RepeatHorizon || count > 32 {
		t.Errorf("the ban was repeated %d times in %s", count, last.Sub(start))
	}
}
