package agent

import (
	"context"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
)

// defaultParams replace varnishd's defaults, for any VCL. The user's own -p wins.
var defaultParams = map[string]string{
	// varnishd keeps a purge for as long as it has an older object that nobody asks for. Past
	// this many, which take up to 55 MiB, it drops such objects.
	"ban_cutoff": "10000",
	// Until a ban is this many seconds old, only hits test it, and the list of bans grows.
	"ban_lurker_age": "1",
	// A page's tags may take 64 KiB, and as much again when their lines are joined.
	"http_resp_hdr_len": "72k", "http_resp_size": "96k", "workspace_backend": "224k",
	// A fetch that has evicted this many objects and needs more room is cut short.
	"nuke_limit": "1000000000",
	// A response that takes longer to send is cut short, however steadily the client reads.
	"send_timeout": "3600",
	// Objects that live less long would take the memory that uncacheable bodies need.
	"shortlived": "0",
	// An uncacheable body is fetched at most this far ahead of its client. Varnish has it from 7.3.
	"transit_buffer": "64k",
}

// libraryFeatures make ESI work on any response that asks for it. They would change what other VCL means.
const libraryFeatures = "+esi_disable_xml_check,+esi_ignore_https"

// slowFlags are the C compiler's optimisation and debugging flags. Compiled VCL does little but
// call into varnishd, so they gain next to nothing, and take most of a reload.
var slowFlags = regexp.MustCompile(` -(O\w*|g\d?)\b`)

// adjustParams sets what the agent would otherwise need as arguments of varnishd.
func (v *varnishd) adjustParams(ctx context.Context) error {
	for _, name := range append([]string{"vcl_path", "cc_command"}, slices.Sorted(maps.Keys(defaultParams))...) {
		param, err := v.Param(ctx, name)
		if admin.Refused(err) {
			klog.FromContext(ctx).V(1).Info("This release of varnishd lacks a parameter", "name", name)
			continue
		}
		if wanted := v.wantedParam(name, param); err == nil && wanted != param.Value {
			err = v.setParam(ctx, name, wanted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *varnishd) wantedParam(name string, param admin.Param) string {
	switch {
	case name == "vcl_path" && !strings.HasPrefix(param.Value+":", v.config.VCLDir+":"):
		return v.config.VCLDir + ":" + param.Value // even before the user's, since includes must be found
	case name == "vcl_path", !isDefault(param):
		return param.Value
	case name == "cc_command":
		return slowFlags.ReplaceAllString(param.Value, "")
	}
	return defaultParams[name]
}

// isDefault allows for a size, whose value is a number and whose default has a unit, as in 8k.
func isDefault(param admin.Param) bool {
	digits := strings.TrimRight(param.Default, "bkmBKM")
	size, err := strconv.Atoi(digits)
	if unit := strings.ToLower(param.Default[len(digits):]); err == nil && unit != "" {
		return param.Value == strconv.Itoa(size<<(10*strings.Index("bkm", unit[:1])))
	}
	return param.Value == param.Default
}

func (v *varnishd) setParam(ctx context.Context, name, value string) error {
	_, err := v.Do(ctx, "param.set", name, value)
	if admin.Refused(err) {
		// Whoever starts varnishd can make a parameter read-only, and then knows best.
		klog.FromContext(ctx).Info("Leaving a parameter of varnishd as it is", "name", name, "reason", err.Error())
		return nil
	}
	return err
}
