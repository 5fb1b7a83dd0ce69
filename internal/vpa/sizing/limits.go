package sizing

import (
	"cmp"
	"math"

	corev1 "k8s.io/api/core/v1"
)

// Limits is what LimitRanges impose on CPU and memory.
type Limits struct {
	// Min, Max and the defaults are for each container.
	Min, Max                     Amounts
	DefaultRequest, DefaultLimit Amounts
	// MaxRatio bounds a container's limit divided by its request.
	MaxRatio [len(Resources)]float64
	PodMax   Amounts
}

// FromLimitRange extracts a LimitRange's Limits.
func FromLimitRange(limitRange *corev1.LimitRange) Limits {
	var all Limits
	for _, item := range limitRange.Spec.Limits {
		switch item.Type {
		case corev1.LimitTypePod:
			all = all.And(Limits{PodMax: AmountsOf(item.Max)})
		case corev1.LimitTypeContainer:
			ratio := item.MaxLimitRequestRatio
			all = all.And(Limits{
				Min: AmountsOf(item.Min), Max: AmountsOf(item.Max),
				DefaultRequest: AmountsOf(item.DefaultRequest), DefaultLimit: AmountsOf(item.Default),
				MaxRatio: [...]float64{ratio.Cpu().AsApproximateFloat64(), ratio.Memory().AsApproximateFloat64()},
			})
		}
	}
	return all
}

// And returns the limits that satisfy both. Which of two defaults a pod gets is undefined, so the larger counts.
func (l Limits) And(other Limits) Limits {
	for _, r := range Resources {
		l.Min[r] = max(l.Min[r], other.Min[r])
		l.Max[r] = lower(l.Max[r], other.Max[r])
		l.PodMax[r] = lower(l.PodMax[r], other.PodMax[r])
		l.MaxRatio[r] = lower(l.MaxRatio[r], other.MaxRatio[r])
		l.DefaultRequest[r] = max(l.DefaultRequest[r], other.DefaultRequest[r])
		l.DefaultLimit[r] = max(l.DefaultLimit[r], other.DefaultLimit[r])
	}
	return l
}

// admit returns the request and limit that a container has once its pod exists.
func (l Limits) admit(c Container, r Resource) (request, limit int64) {
	return cmp.Or(c.Requests[r], l.DefaultRequest[r]), cmp.Or(c.Limits[r], l.DefaultLimit[r])
}

// leastRequest returns the lowest request that is admitted next to a limit that stays as it is.
func (l Limits) leastRequest(limit int64, r Resource) int64 {
	if l.MaxRatio[r] < 1 {
		return 0
	}
	return int64(math.Ceil(float64(limit) / l.MaxRatio[r]))
}
