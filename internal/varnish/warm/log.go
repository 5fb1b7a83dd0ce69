package warm

import (
	"context"
	"math"
	"net/textproto"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// usedHeader tells the journal when the lender last used a copy, so that the ranking is inherited.
const usedHeader = "Zonewise-Used"

// framingHeaders would make varnishd wait for a body.
var framingHeaders = []string{"Content-Length", "Transfer-Encoding", "Expect"}

// logPart is an argument of varnishlog.
type logPart string

const (
	liveLog logPart = "-toff"
	pastLog logPart = "-d"
)

// fetch is what varnishd has logged of one.
type fetch struct {
	object uint32
	// headers are those of the request as vcl_recv left it.
	headers              []string
	started              bool
	url, times           string
	vary                 []string
	expires              float64
	cacheable, completed bool
}

// readFetches calls visit with each fetch that has stamps, and so was no pass.
func readFetches(ctx context.Context, workdir string, part logPart, visit func(*fetch) error) error {
	f := &fetch{}
	return admin.ReadLog(ctx, workdir, []string{
		string(part), "-b", "-v", "-C", "-q", "BerespHeader:" + vcl.URLHeader,
		"-i", "Begin,BereqHeader,VCL_call,TTL,Length,End", "-I", "BerespHeader,BerespUnset:^(Vary|" + vcl.URLHeader + "|" + vcl.TimesHeader + "):",
	}, func(id uint32, tag, text string) error {
		switch tag {
		case "Begin":
			*f = fetch{object: id, headers: f.headers[:0]}
		case "End":
			return visit(f)
		default:
			f.record(tag, text)
		}
		return nil
	})
}

func (f *fetch) record(tag, text string) {
	switch name, value := splitHeader(text); {
	case tag == "VCL_call":
		f.started = true
	case tag == "BereqHeader" && !f.started:
		f.headers = append(f.headers, text)
	case tag == "BerespHeader" && name == vcl.URLHeader:
		f.url = value
	case tag == "BerespHeader" && name == vcl.TimesHeader:
		f.times = value
	case tag == "BerespHeader" && name == "Vary":
		f.vary = append(f.vary, value)
	case tag == "BerespUnset" && name == "Vary":
		f.vary = slices.DeleteFunc(f.vary, func(other string) bool { return other == value })
	case tag == "Length":
		f.completed = true
	case tag == "TTL":
		// Its source, TTL, grace, keep and reference time come first.
		if fields := strings.Fields(text); len(fields) > 5 {
			f.expires, f.cacheable = 1, fields[len(fields)-1] == "cacheable"
			for _, i := range []int{1, 2, 4} {
				seconds, _ := strconv.ParseFloat(fields[i], 64) // without one, the key only expires early
				f.expires += seconds
			}
		}
	}
}

func splitHeader(line string) (name, value string) {
	name, value, _ = strings.Cut(line, ":")
	return textproto.CanonicalMIMEHeaderKey(name), strings.TrimSpace(value)
}

// key reports false if the fetch left nothing in the cache.
func (f *fetch) key(headers vcl.KeyHeaders) (key, bool) {
	// The stamps have the URL and the host from before a retry, whose request may have been rewritten.
	times := strings.SplitN(f.times, ",", 6)
	if !f.cacheable || !f.completed || f.url == "" || len(times) < 6 {
		return key{}, false
	}
	startMillis, _ := strconv.ParseInt(times[1], 10, 64) // without it, the key only ranks last
	k := key{used: uint32(startMillis / 1000), expires: uint32(min(max(f.expires, 0), math.MaxUint32)), object: f.object}

	wanted := slices.Clone(headers.Hashed)
	for name := range strings.SplitSeq(strings.Join(f.vary, ","), ",") {
		wanted = append(wanted, textproto.CanonicalMIMEHeaderKey(strings.TrimSpace(name)))
	}
	var lines []string
	for _, line := range f.headers {
		switch name, value := splitHeader(line); {
		case name == usedHeader:
			used, _ := strconv.ParseUint(value, 10, 32)
			k.used = min(k.used, uint32(used))
		case name == "Host" || strings.HasPrefix(name, "Zonewise-") || slices.Contains(headers.Private, name) || slices.Contains(framingHeaders, name):
		case slices.Contains(wanted, name):
			lines = append(lines, name+": "+value)
		}
	}
	// Clients send their headers in any order, but the lines of one name keep theirs.
	slices.SortStableFunc(lines, func(a, b string) int {
		first, _ := splitHeader(a)
		second, _ := splitHeader(b)
		return strings.Compare(first, second)
	})
	k.request = strings.Join(append([]string{f.url, "Host: " + times[5]}, lines...), "\r")
	return k, len(k.request) < maxKey
}

// countHits returns the hits on each object in what varnishd's log still has.
func countHits(ctx context.Context, workdir string) (map[uint32]uint16, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	hits := map[uint32]uint16{}
	err := admin.ReadLog(ctx, workdir, []string{string(pastLog), "-g", "raw", "-i", "Hit"}, func(_ uint32, _, text string) error {
		number, _, _ := strings.Cut(text, " ")
		if object, err := strconv.ParseUint(number, 10, 64); err == nil && hits[uint32(object)] < math.MaxUint16 {
			hits[uint32(object)]++
		}
		return nil
	})
	return hits, err
}
