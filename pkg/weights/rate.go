package weights

import (
	"math"
	"strconv"
	"time"
)

const (
	// SampleInterval is how often a Rate expects a sample.
	SampleInterval = 3 * time.Second
	// fewFetches is a difference between two counts that may well be chance.
	fewFetches = 30
	maxRate    = 1e9
)

// windows are the stretches over which a Rate looks for a change. The short one catches a large
// step soon, and the long ones make the value exact. A window's mean replaces the value if they differ
// by its tolerance and by so many standard errors, which noisy but steady traffic does not reach.
var windows = []struct {
	samples                   int
	tolerance, standardErrors float64
}{{5, 0.5, 8}, {20, 0.03, 6}, {100, 0.03, 6}}

// Rate smooths a pod's fetches in a second. It stands still until they have clearly changed, because
// each new value costs a write to the API server and may cost every Varnish pod a compile.
type Rate struct {
	// samples are those since the window of the last change began, the newest last.
	samples []float64
	value   float64
	known   bool
}

// Add takes the rate of the last SampleInterval.
func (r *Rate) Add(sample float64) {
	r.samples = append(r.samples, sample)
	for _, w := range windows {
		if len(r.samples) < w.samples {
			return
		}
		recent := r.samples[len(r.samples)-w.samples:]
		m := mean(recent)
		margin := max(w.tolerance*min(m, r.value), fewFetches/(float64(w.samples)*SampleInterval.Seconds()))
		// A window that has only now filled knows better than the shorter one that the value came from.
		if len(r.samples) > w.samples {
			margin = max(margin, w.standardErrors*max(deviation(recent), jitter(r.samples))/math.Sqrt(float64(w.samples)))
		}
		if !r.known || math.Abs(m-r.value) > margin {
			r.samples, r.value, r.known = recent, m, true
			return
		}
	}
	r.samples = r.samples[1:]
}

// Value returns the smoothed rate, which is 0 until there have been enough samples.
func (r *Rate) Value() float64 { return r.value }

// String returns the value for ParseRate, or "" until there have been enough samples.
func (r *Rate) String() string {
	if !r.known {
		return ""
	}
	return strconv.FormatFloat(r.value, 'f', 2, 64)
}

// ParseRate reads a Rate's String, and reports whether the text is a rate.
func ParseRate(text string) (float64, bool) {
	rate, err := strconv.ParseFloat(text, 64)
	return rate, err == nil && rate >= 0 && rate <= maxRate
}

// deviation is the standard deviation. It is large while a step is among the samples.
func deviation(samples []float64) float64 {
	m, squares := mean(samples), 0.0
	for _, sample := range samples {
		squares += (sample - m) * (sample - m)
	}
	return math.Sqrt(squares / float64(len(samples)-1))
}

// jitter estimates the standard deviation from neighbouring samples, which a step hardly affects.
func jitter(samples []float64) float64 {
	squares := 0.0
	for i, sample := range samples[1:] {
		squares += (sample - samples[i]) * (sample - samples[i])
	}
	return math.Sqrt(squares / 2 / float64(len(samples)-1))
}
