package varnish

import (
	"fmt"
	"slices"
	"strings"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// varnishArgs returns varnishd's arguments: ours, then the user's in their order.
func varnishArgs(spec v1alpha1.Varnish, l layout) []string {
	var (
		theirs                           []string
		listens, stores, boundsTransient bool
	)
	words := splitArgs(spec.Args)
	for i := 0; i < len(words); i++ {
		flag, value := words[i], ""
		if i+1 < len(words) {
			value = words[i+1]
		}
		switch flag {
		case "-T":
			i++
			continue
		case "-a":
			address, _, _ := strings.Cut(value, ",")
			listens = listens || strings.HasSuffix(address, fmt.Sprint(":", v1alpha1.VarnishPort))
		case "-s":
			transient := strings.HasPrefix(value, "Transient=")
			stores, boundsTransient = stores || !transient, boundsTransient || transient
		}
		theirs = append(theirs, flag)
	}

	// With -f '' varnishd refuses connections until the agent has loaded the user's VCL.
	ours := []string{"-F", "-f", "", "-n", workDir, "-S", secretFile, "-T", fmt.Sprint(":", v1alpha1.AdminPort)}
	if !listens {
		ours = append(ours, "-a", fmt.Sprint(":", v1alpha1.VarnishPort))
	}
	limit := spec.Resources.Limits.Memory().Value()
	shares := shareMemory(limit)
	if l == firstLayout {
		shares.cache = max((limit-128*mebibyte)/4*3, limit/4)
	}
	if limit > 0 && !stores {
		ours = append(ours, "-s", "malloc,"+inMebibytes(shares.cache))
	}
	if l == firstLayout {
		return slices.Concat(ours, theirs)
	}
	if limit > 0 && !boundsTransient {
		ours = append(ours, "-s", "Transient=malloc,"+inMebibytes(shares.transient))
	}
	if limit > 0 {
		ours = append(ours, "-p", "vsl_space="+inMebibytes(shares.log))
	}
	// From Varnish 8, a stop waits up to a minute for idle threads to let go of their VCL.
	return slices.Concat(ours, []string{"-p", "debug=+vclrel"}, theirs)
}

// splitArgs makes two words of a flag that was written together with its value, as in
// "-p timeout_idle=5" or "-ptimeout_idle=5".
func splitArgs(args []string) []string {
	var words []string
	for _, arg := range args {
		arg = strings.TrimSpace(arg)
		if len(arg) > 2 && arg[0] == '-' && arg[1] != '-' {
			words = append(words, arg[:2], strings.TrimSpace(arg[2:]))
		} else {
			words = append(words, arg)
		}
	}
	return words
}

// formatArgs joins arguments for people to read.
func formatArgs(args []string) string {
	words := slices.Clone(args)
	for i, word := range words {
		if word == "" {
			words[i] = "''"
		}
	}
	return strings.Join(words, " ")
}
