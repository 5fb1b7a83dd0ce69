package vcl

import (
	"cmp"
	"regexp"
	"strconv"
	"time"
)

// Varnishd is what the library has to know of the varnishd that loads it.
type Varnishd struct {
	// Major and Minor are the release. Zero stands for the newest.
	Major, Minor int
	// Storages names the cache's storages whose size a VCL can read.
	Storages []string
	// FirstByteTimeout is that parameter, or zero if it is not known.
	FirstByteTimeout time.Duration
	// HasVTC is true if a VCL can import vmod vtc.
	HasVTC bool
	// FewRestarts is true if max_restarts is below its default, and ShortLogRecords if vsl_reclen is at its own.
	FewRestarts, ShortLogRecords bool
}

var release = regexp.MustCompile(`(\d{1,3})\.(\d{1,3})\.\d`)

// ParseRelease returns a Varnishd of the first release that text names, as in 7.1.1.
func ParseRelease(text string) (v Varnishd) {
	if match := release.FindStringSubmatch(text); match != nil {
		v.Major, _ = strconv.Atoi(match[1]) // they are digits
		v.Minor, _ = strconv.Atoi(match[2])
	}
	return v
}

// AtLeast reports whether varnishd is that release or a later one.
func (v Varnishd) AtLeast(major, minor int) bool {
	return v.Major == 0 || cmp.Or(cmp.Compare(v.Major, major), cmp.Compare(v.Minor, minor)) >= 0
}
