package agent

import (
	"context"
	"strconv"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
)

const (
	// maxOldVCLs take about 20 MiB with a few dozen backends.
	maxOldVCLs = 64
	// pipeDeadline is in seconds, and odd enough to be told from a user's own.
	pipeDeadline = 599
)

// boundOldVCLs keeps websockets from filling the memory, as each holds the VCL that it started
// under. While many are held, new pipes get a deadline, and open ones stay as they are.
func (v *varnishd) boundOldVCLs(ctx context.Context) error {
	tooMany := v.vcls.Discarded >= maxOldVCLs
	if tooMany == v.tooManyOldVCLs {
		return nil
	}
	const name = "pipe_task_deadline"
	param, err := v.Param(ctx, name)
	seconds, parseErr := strconv.ParseFloat(param.Value, 64)
	switch {
	case admin.Refused(err):
		err = nil // Varnish has it from 7.5
	case err != nil || parseErr != nil:
	case tooMany && seconds == 0:
		klog.FromContext(ctx).Info("Connections hold many old VCLs, so new pipes get a deadline", "vcls", v.vcls.Discarded, "seconds", pipeDeadline)
		err = v.setParam(ctx, name, strconv.Itoa(pipeDeadline))
	case !tooMany && seconds == pipeDeadline:
		err = v.setParam(ctx, name, "0")
	}
	if err == nil {
		v.tooManyOldVCLs = tooMany
	}
	return err
}
