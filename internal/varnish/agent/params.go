package agent

import (
	"context"
	"regexp"
	"strings"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
)

// maxBans bounds the list of purges. varnishd keeps each for as long as it has an older object
// that nobody asks for, and past this many it drops such objects.
const maxBans = "100000"

// slowFlags are the C compiler's optimisation and debugging flags. Compiled VCL does little but
// call into varnishd, so they gain next to nothing, and take most of a reload.
var slowFlags = regexp.MustCompile(` -(O\w*|g\d?)\b`)

// adjustParams sets what the agent would otherwise need as arguments of varnishd.
func (v *varnishd) adjustParams(ctx context.Context) error {
	for name, wanted := range map[string]func(admin.Param) string{
		"vcl_path":   func(path admin.Param) string { return searchFirst(v.config.VCLDir, path.Value) },
		"cc_command": ifDefault(func(command string) string { return slowFlags.ReplaceAllString(command, "") }),
		"ban_cutoff": ifDefault(func(string) string { return maxBans }),
	} {
		param, err := v.Param(ctx, name)
		if err == nil && wanted(param) != param.Value {
			_, err = v.Do(ctx, "param.set", name, wanted(param))
		}
		if admin.Refused(err) {
			// Whoever starts varnishd can make a parameter read-only, and then knows best.
			klog.FromContext(ctx).Info("Leaving a parameter of varnishd as it is", "name", name, "reason", err.Error())
		} else if err != nil {
			return err
		}
	}
	return nil
}

// ifDefault changes only a parameter that is at its default.
func ifDefault(change func(string) string) func(admin.Param) string {
	return func(param admin.Param) string {
		if param.Value != param.Default {
			return param.Value
		}
		return change(param.Value)
	}
}

func searchFirst(dir, path string) string {
	if first, _, _ := strings.Cut(path, ":"); first == dir {
		return path
	}
	return dir + ":" + path
}
