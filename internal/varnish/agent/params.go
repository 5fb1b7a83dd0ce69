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
	for _, name := range []string{"vcl_path", "cc_command", "ban_cutoff"} {
		param, err := v.Param(ctx, name)
		if wanted := v.wantedParam(name, param); err == nil && wanted != param.Value {
			_, err = v.Do(ctx, "param.set", name, wanted)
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

func (v *varnishd) wantedParam(name string, param admin.Param) string {
	// The user's own -p wins, except that includes must be found.
	switch isDefault := param.Value == param.Default; {
	case name == "vcl_path" && !strings.HasPrefix(param.Value+":", v.config.VCLDir+":"):
		return v.config.VCLDir + ":" + param.Value
	case name == "cc_command" && isDefault:
		return slowFlags.ReplaceAllString(param.Value, "")
	case name == "ban_cutoff" && isDefault:
		return maxBans
	}
	return param.Value
}
