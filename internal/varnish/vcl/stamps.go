package vcl

import (
	_ "embed"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"text/template"
	"time"
)

// The headers that AddStamps stores with each object, for bans to test.
const (
	URLHeader = "Zonewise-Url"
	// KeyHeader holds what vcl_hash hashed, each part after a space, if there are Aliases.
	KeyHeader = "Zonewise-Key"
	// TimesHeader holds the times that stampedTimes names, whether the fetch ran in the background,
	// and the host, with commas between them.
	TimesHeader = "Zonewise-Times"
)

// stampedTimes are in Unix milliseconds: until when hits look closer, when the fetch started, by when
// the object is expected in the cache, and by when each ban since the start is repeated after that.
var stampedTimes = []string{"until", "start", "expected", "checked"}

// What the stamps expect of the agent.
const (
	// RepeatInterval is the shortest pause between two repetitions of a ban. The longest is half its age.
	RepeatInterval = 20 * time.Millisecond
	// RepeatHorizon is how long a ban is repeated. A longer fetch that a purge overlaps is not cached.
	RepeatHorizon = 30 * time.Second
	// RepeatMargin is how long a repetition may take. RepeatedWatermark is that far ahead of it.
	RepeatMargin = 30 * time.Millisecond

	// A watermark is a time that VCL can compare with: a directory with an empty file for each decimal
	// prefix of the earlier Unix milliseconds. Stock VCL can read nothing else that changes.
	PurgedWatermark   = "purged"
	RepeatedWatermark = "repeated"
	// WatermarkBlock is the number of milliseconds that the shortest prefix stands for.
	WatermarkBlock = 100_000
)

// stampsFile matches no glob of the user's, and no ConfigMap key holds a plus sign.
const stampsFile = ".zonewise+stamps"

// TagHeaders lists the response headers in which applications put an object's tags.
var TagHeaders = []string{"Cache-Tags", "Purge-Cache-Tags", "X-Cache-Tags", "X-Magento-Tags", "xkey"}

var (
	//go:embed stamps.vcl
	stampsText     string
	stampsTemplate = template.Must(template.New(stampsFile).Funcs(template.FuncMap{
		"millis": millis, "stamped": stamped,
	}).Parse(stampsText))
)

// millis returns an expression for a TIME in Unix milliseconds.
func millis(time string) string { return "std.integer(real = std.real(time = " + time + ") * 1000)" }

// stamped returns an expression for one of the stampedTimes of obj or resp.
func stamped(object, name string) string {
	return fmt.Sprintf(`std.integer(regsub(%s.http.%s, "^(?:\d+,){%d}(\d+).*", "\1"), 0)`, object, TimesHeader, slices.Index(stampedTimes, name))
}

// Caching is what a purge has to know of the way in which a VCL caches.
type Caching struct {
	// Aliases is true if vcl_hash may give several URLs one object, and AnyHost if it may for hosts.
	Aliases, AnyHost bool
	// Tiered is true if the VCL may fetch from another Varnish pod.
	Tiered bool
}

// stampsData is what stamps.vcl sees.
type stampsData struct {
	Caching
	// Rewrites is true if the VCL changes the URL or the host on the way to the backend.
	Rewrites, CanSleep bool
	Purged, Repeated   string
	// BodyTime is how long after its headers an object is expected in the cache, at least. Hold is
	// how long hits keep waiting for an agent that is late with a repetition, with Pauses between looks.
	BodyTime, Margin, Hold, Horizon time.Duration
	Pauses                          []time.Duration
	TagHeaders                      []string
}

// MissedPurge returns a condition for an object that enters the cache now. It holds if that is later
// than expected, and there was a purge during the fetch.
func (d stampsData) MissedPurge(object string) string {
	return fmt.Sprintf("%s > %s &&\n      %s", millis("now"), stamped(object, "expected"), d.Reached(d.Purged, stamped(object, "start")))
}

// Reached returns a condition that holds if a watermark has reached the time in an expression. It
// tries long prefixes first, since the agent adds a short one before it removes those under it.
func (stampsData) Reached(watermark, millis string) string {
	var tests []string
	for unit := 1; unit <= WatermarkBlock; unit *= 10 {
		tests = append(tests, fmt.Sprintf(`std.file_exists({"%s/"} + (%s / %d))`, watermark, millis, unit))
	}
	return "(" + strings.Join(tests, " ||\n      ") + ")"
}

// AddStamps puts stamps.vcl, which needs Varnish 7.1, before the user's VCL. The watermarks are in
// dir. Without vmod vtc a hit cannot sleep, and is passed instead.
func (r *Rendered) AddStamps(dir string, canSleep bool) (Caching, error) {
	entrypoint := r.version.file
	if entrypoint == nil {
		return Caching{}, nil // varnishd refuses such a VCL
	}
	keys := scanKeys(r.included)
	data := stampsData{
		Caching: keys.caching(), Rewrites: keys.rewrites, CanSleep: canSleep, TagHeaders: TagHeaders,
		Purged: filepath.Join(dir, PurgedWatermark), Repeated: filepath.Join(dir, RepeatedWatermark),
		BodyTime: 50 * time.Millisecond, Margin: RepeatMargin, Hold: time.Minute, Horizon: RepeatHorizon,
		Pauses: []time.Duration{RepeatInterval, 4 * RepeatInterval, 16 * RepeatInterval, time.Second},
	}
	data.Tiered = slices.ContainsFunc(r.Declared, func(d Declared) bool {
		return slices.ContainsFunc(r.data.VarnishNodes, func(peer PodInfo) bool { return peer.endpoint == d.Pod })
	})
	var text strings.Builder
	if err := stampsTemplate.Execute(&text, data); err != nil {
		return Caching{}, err
	}
	r.files[stampsFile] = &file{key: stampsFile, text: text.String()}
	entrypoint.edits = append(entrypoint.edits, edit{entrypoint, r.version.end, 0, ` include "` + stampsFile + `";`})
	if data.Aliases {
		for _, call := range keys.hashed {
			record := fmt.Sprintf(`set req.http.%[1]s = req.http.%[1]s + " " + (%s); `, KeyHeader, call.argument)
			call.file.edits = append(call.file.edits, edit{call.file, call.start, 0, record})
		}
	}
	return data.Caching, nil
}

// TagHeaders is for the library, which keeps them from clients.
func (libraryData) TagHeaders() []string { return TagHeaders }
