package weights

import (
	"fmt"
	"math"
	"strconv"
)

// Min is the smallest weight that VCL can express. No weight is smaller, because a director
// never picks a backend of weight 0, not even its last healthy one.
const Min Weight = 0.001

const decimals = 3

// Weight is a backend's weight in a director. However it is printed, VCL accepts it: it has at
// most three decimals, no exponent, and is not zero.
type Weight float64

func round(weight float64) Weight {
	return max(Min, Weight(math.Round(weight*1000)/1000))
}

func (w Weight) String() string { return strconv.FormatFloat(float64(w), 'f', -1, 64) }

// Format keeps a template's printf from undoing the promise above.
func (w Weight) Format(out fmt.State, verb rune) {
	text := w.String()
	if precision, ok := out.Precision(); verb == 'f' && ok && precision <= decimals && float64(w) >= math.Pow10(-precision) {
		text = strconv.FormatFloat(float64(w), 'f', precision, 64)
	}
	fmt.Fprint(out, text)
}
