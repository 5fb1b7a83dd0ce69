package sizing

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
)

// modeAuto is deprecated upstream, and still found in annotations.
const modeAuto vpav1.UpdateMode = "Auto"

// KnownModes are the update modes of all VPA releases. An installed CRD may accept fewer.
var KnownModes = []vpav1.UpdateMode{
	vpav1.UpdateModeOff, vpav1.UpdateModeInitial, vpav1.UpdateModeRecreate,
	vpav1.UpdateModeInPlaceOrRecreate, vpav1.UpdateModeInPlace, modeAuto,
}

var knownValues = []vpav1.ContainerControlledValues{
	vpav1.ContainerControlledValuesRequestsOnly, vpav1.ContainerControlledValuesRequestsAndLimits,
}

// Defaults are the settings of the whole cluster.
type Defaults struct {
	Mode       vpav1.UpdateMode
	Values     vpav1.ContainerControlledValues
	MinAllowed Amounts
	// Percent is how much of a node's allocatable resources one pod may grow to.
	Percent int64
}

// NewDefaults returns the defaults that no flag has changed.
func NewDefaults() Defaults {
	return Defaults{
		Mode:       vpav1.UpdateModeOff,
		Values:     vpav1.ContainerControlledValuesRequestsOnly,
		MinAllowed: Amounts{CPU: 50, Memory: 48 << 20},
		Percent:    72,
	}
}

// AddFlags registers vpa_butler's flags, with d's values as their defaults. Parsing refuses a bad value.
func (d *Defaults) AddFlags(flags *flag.FlagSet) {
	flags.Var(choiceFlag(&d.Mode, KnownModes), "default-vpa-update-mode",
		"Update `mode` of served VPAs: "+oneOf(KnownModes)+".")
	flags.Var(choiceFlag(&d.Values, knownValues), "default-vpa-supported-values",
		"Controlled `values` of served VPAs: "+oneOf(knownValues)+".")
	for _, r := range Resources {
		flags.Var(amountFlag(&d.MinAllowed[r], r), "default-min-allowed-"+r.String(),
			fmt.Sprintf("Least `quantity` of %s that a served VPA recommends for a container.", r))
	}
	flags.Var(percentFlag(&d.Percent), "capacity-percent",
		"The `percentage` of a node's allocatable CPU and memory that a served VPA lets one pod grow to.")
}

// Args returns the flags that turn NewDefaults into d.
func (d Defaults) Args() string {
	standard := NewDefaults()
	if d == standard {
		return ""
	}
	unchanged := standard.flagSet()
	var args []string
	d.flagSet().VisitAll(func(f *flag.Flag) {
		if f.DefValue != unchanged.Lookup(f.Name).DefValue {
			args = append(args, "--"+f.Name+"="+f.DefValue)
		}
	})
	return strings.Join(args, " ")
}

// ParseDefaults is the inverse of Args.
func ParseDefaults(args string) (Defaults, error) {
	d := NewDefaults()
	err := d.flagSet().Parse(strings.Fields(args))
	return d, err
}

func (d *Defaults) flagSet() *flag.FlagSet {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	d.AddFlags(flags)
	return flags
}

// checkedFlag is a flag.Value made of two functions.
type checkedFlag struct {
	get func() string
	set func(string) error
}

func (f checkedFlag) String() string {
	if f.get == nil { // the flag package prints a zero value to find the default
		return ""
	}
	return f.get()
}

// Set drops quotes, which vpa_butler's chart passes as part of the value.
func (f checkedFlag) Set(text string) error { return f.set(strings.Trim(text, `" `)) }

func choiceFlag[T ~string](value *T, choices []T) checkedFlag {
	return checkedFlag{
		get: func() string { return string(*value) },
		set: func(text string) error {
			if !slices.Contains(choices, T(text)) {
				return errors.New(advise(text, choices))
			}
			*value = T(text)
			return nil
		},
	}
}

func amountFlag(value *int64, r Resource) checkedFlag {
	return checkedFlag{
		get: func() string { return r.Quantity(*value).String() },
		set: func(text string) error {
			quantity, err := resource.ParseQuantity(text)
			if err != nil || quantity.Sign() < 0 {
				return fmt.Errorf("use a quantity of zero or more, such as %s", r.Quantity(NewDefaults().MinAllowed[r]))
			}
			*value = r.Amount(quantity)
			return nil
		},
	}
}

func percentFlag(value *int64) checkedFlag {
	return checkedFlag{
		get: func() string { return strconv.FormatInt(*value, 10) },
		set: func(text string) error {
			percent, err := strconv.ParseInt(text, 10, 64)
			if err != nil || percent < 1 || percent > 100 {
				return errors.New("use a whole number from 1 to 100")
			}
			*value = percent
			return nil
		},
	}
}
