// Package sizing decides, without I/O, which VerticalPodAutoscaler a workload gets and how high
// it may raise each container. Decide is the way in.
package sizing

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Resource is one of the two resources that a VPA scales.
type Resource int

// CPU is counted in millicores and Memory in bytes, the finest units that a VPA accepts.
const (
	CPU Resource = iota
	Memory
)

// Resources lists every Resource.
var Resources = [...]Resource{CPU, Memory}

// maxAmount is 4 PiB: above any node, and low enough for sums and percentages not to overflow.
const maxAmount = 1 << 52

// Name returns the resource's name in the API.
func (r Resource) Name() corev1.ResourceName {
	return [...]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}[r]
}

func (r Resource) String() string { return string(r.Name()) }

// Amount converts a quantity, rounding up.
func (r Resource) Amount(quantity resource.Quantity) int64 {
	scale, perUnit := resource.Scale(0), 1.0
	if r == CPU {
		scale, perUnit = resource.Milli, 1000
	}
	// Exact arithmetic on a value such as 1e999999999 would not end.
	switch approximate := quantity.AsApproximateFloat64() * perUnit; {
	case quantity.Sign() <= 0:
		return 0
	case approximate > maxAmount:
		return maxAmount
	}
	return quantity.ScaledValue(scale)
}

// Quantity converts an amount exactly.
func (r Resource) Quantity(amount int64) *resource.Quantity {
	if r == CPU {
		return resource.NewMilliQuantity(amount, resource.DecimalSI)
	}
	return resource.NewQuantity(amount, resource.BinarySI)
}

// Format rounds an amount for people.
func (r Resource) Format(amount int64) string {
	if r == CPU || amount < 1<<10 {
		return r.Quantity(amount).String()
	}
	power := (bits.Len64(uint64(amount)) - 1) / 10
	number := strconv.FormatFloat(float64(amount)/float64(int64(1)<<(10*power)), 'f', 2, 64)
	return fmt.Sprintf("%s%ci", strings.TrimSuffix(strings.TrimRight(number, "0"), "."), " KMGTPE"[power])
}

// Amounts holds an amount of each Resource. Zero stands for none or unset, as it does in a VPA.
type Amounts [len(Resources)]int64

// AmountsOf converts a resource list.
func AmountsOf(list corev1.ResourceList) Amounts {
	return Amounts{CPU.Amount(list[corev1.ResourceCPU]), Memory.Amount(list[corev1.ResourceMemory])}
}

// List converts the amounts that are set.
func (a Amounts) List() corev1.ResourceList {
	list := corev1.ResourceList{}
	for _, r := range Resources {
		if a[r] > 0 {
			list[r.Name()] = *r.Quantity(a[r])
		}
	}
	return list
}

// Holds reports whether a is at least need in every resource.
func (a Amounts) Holds(need Amounts) bool { return a[CPU] >= need[CPU] && a[Memory] >= need[Memory] }

// String rounds the amounts that are set for people.
func (a Amounts) String() string {
	var parts []string
	for _, r := range Resources {
		if a[r] > 0 {
			parts = append(parts, r.String()+" "+r.Format(a[r]))
		}
	}
	return strings.Join(parts, ", ")
}

// MarshalJSON writes the amounts as a resource list.
func (a Amounts) MarshalJSON() ([]byte, error) {
	return fmt.Appendf(nil, `{"cpu":%q,"memory":%q}`, CPU.Quantity(a[CPU]), Memory.Quantity(a[Memory])), nil
}

// ResourceSet says of each Resource whether it is in the set.
type ResourceSet [len(Resources)]bool

// Names returns the members' names, and never nil.
func (s ResourceSet) Names() []corev1.ResourceName {
	names := []corev1.ResourceName{}
	for _, r := range Resources {
		if s[r] {
			names = append(names, r.Name())
		}
	}
	return names
}

// add reports whether name is a Resource.
func (s *ResourceSet) add(name corev1.ResourceName) bool {
	for _, r := range Resources {
		if r.Name() == name {
			s[r] = true
			return true
		}
	}
	return false
}

// portion returns amount × part / whole, rounded down, for a part no greater than the whole.
func portion(amount, part, whole int64) int64 {
	if amount <= 0 || part <= 0 {
		return 0
	}
	high, low := bits.Mul64(uint64(amount), uint64(part))
	quotient, _ := bits.Div64(high, low, uint64(whole))
	return int64(quotient)
}

// lower returns the lower of two ceilings, of which zero is none.
func lower[T int64 | float64](a, b T) T {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
