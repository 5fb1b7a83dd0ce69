package agent

import (
	"context"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// addStamps prepares a VCL for purges, if varnishd is new enough. Once varnishd serves that VCL,
// the caller must call served.
func (a *agent) addStamps(ctx context.Context, rendered *vcl.Rendered) (served func(), err error) {
	v := a.varnishd
	if !v.traits.AtLeast(7, 1) {
		return func() {}, nil
	}
	caching, err := rendered.AddStamps(a.purger.local.Dir(), v.traits.HasVTC)
	replaced, unknown := v.running, a.active == nil
	return func() {
		if err := a.purger.local.Serving(caching, replaced, unknown); err != nil {
			klog.FromContext(ctx).Error(err, "Cannot save what purges need to know of the VCL")
		}
	}, err
}
