package agent

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

const (
	// checkInterval bounds how long a restart of varnishd goes unnoticed.
	checkInterval     = 250 * time.Millisecond
	reconnectInterval = 50 * time.Millisecond
	// outageGracePeriod keeps an ordinary start of varnishd out of the cluster's status.
	outageGracePeriod = 10 * time.Second
	checkTimeout      = time.Minute

	// vclPrefix marks the VCLs that the agent loads, and may discard.
	vclPrefix = "v-"
	bootVCL   = "boot"
)

// varnishd is the connection to the pod's varnishd, and what was last seen through it.
type varnishd struct {
	config Config
	// needed reports whether an old VCL must stay for a moment.
	needed func(vcl string) bool
	// Client is nil while varnishd cannot be reached, since lost and because of problem.
	*admin.Client
	lost    time.Time
	problem string

	// traits are read on connecting.
	traits vcl.Varnishd

	running        bool
	vcls           admin.VCLs
	tooManyOldVCLs bool
	// pids are from when the child was last seen running, and lastPanic from its last restart.
	pids      admin.PIDs
	lastPanic string
}

func (v *varnishd) connect(ctx context.Context) error {
	secret, err := os.ReadFile(v.config.SecretFile)
	if err != nil {
		return err
	}
	if v.Client, err = admin.Dial(ctx, v.config.VarnishAddress, secret); err != nil {
		return err
	}
	if err := v.adjustParams(ctx); err != nil {
		return err
	}
	if v.traits, err = v.readTraits(ctx); err != nil {
		return err
	}
	v.lost, v.problem = time.Time{}, ""
	klog.FromContext(ctx).V(1).Info("Connected to varnishd", "version", v.Version.Full)
	return nil
}

func (v *varnishd) disconnect() {
	if v.Client != nil {
		v.Close()
		v.Client = nil
	}
}

// inspect reads varnishd's state, and discards the VCLs that are left over.
func (v *varnishd) inspect(ctx context.Context) (err error) {
	if v.running, err = v.Running(ctx); err != nil {
		return err
	}
	switch vcls, err := v.VCLs(ctx); {
	case errors.Is(err, admin.ErrTruncated):
		// Connections keep many old VCLs listed, and cli_limit is read-only. We go by what we did.
	case err != nil:
		return err
	default:
		v.vcls = vcls
	}
	var kept []string
	for _, name := range v.vcls.Inactive {
		if v.running && v.needed(name) {
			kept = append(kept, name)
		} else if strings.HasPrefix(name, vclPrefix) || name == bootVCL {
			// It is refused if someone put a label on that VCL, and then it is theirs.
			if _, err := v.Do(ctx, "vcl.discard", name); err != nil && !admin.Refused(err) {
				return err
			}
		}
	}
	v.vcls.Inactive = kept
	return v.boundOldVCLs(ctx)
}

// use makes a loaded VCL the active one.
func (v *varnishd) use(ctx context.Context, name string) error {
	if _, err := v.Do(ctx, "vcl.use", name); err != nil {
		return err
	}
	v.vcls.Active, v.vcls.Inactive = name, append(v.vcls.Inactive, v.vcls.Active)
	return nil
}

// check notices what no API event tells: that varnishd or its child restarted, that someone
// switched the VCL, or that a probe has passed or failed.
func (a *agent) check(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := a.verify(ctx); err != nil {
		a.connectionLost(ctx, err)
		a.traffic.AddAfter(checkKey, reconnectInterval)
		return
	}
	a.traffic.AddAfter(checkKey, checkInterval)
}

func (a *agent) verify(ctx context.Context) error {
	v := a.varnishd
	if v.Client == nil {
		if err := v.connect(ctx); err != nil {
			return err
		}
		if a.active != nil {
			a.active.marks = nil
		}
		a.traffic.Add(followKey)
	}
	if err := v.inspect(ctx); err != nil {
		return err
	}
	if err := a.noticeRestart(ctx); err != nil || a.active == nil {
		return err
	}
	if !v.running || v.vcls.Active != a.active.Name {
		klog.FromContext(ctx).Info("varnishd no longer serves the VCL", "vcl", a.active.Name, "running", v.running, "active", v.vcls.Active)
		a.active = nil
		a.setUnready("varnishd does not serve the VCL yet")
		a.traffic.Add(followKey)
		return nil
	}
	if err := a.warmUp(ctx); err != nil {
		return err
	}
	a.setServing()
	stale, err := a.active.review(ctx, v.Client)
	if stale {
		a.traffic.Add(followKey)
	}
	return err
}

// connectionLost gives up the connection after an error that leaves varnishd's state unknown.
func (a *agent) connectionLost(ctx context.Context, err error) {
	v := a.varnishd
	v.disconnect()
	if ctx.Err() == context.Canceled {
		return
	}
	problem := "cannot manage varnishd: " + err.Error()
	a.setUnready(problem)
	if v.lost.IsZero() {
		v.lost = time.Now()
		klog.FromContext(ctx).Info("Waiting for varnishd", "reason", err.Error())
	}
	if v.problem == "" && time.Since(v.lost) > outageGracePeriod {
		v.problem = problem
		klog.FromContext(ctx).Error(err, "Cannot manage varnishd")
		a.traffic.Add(followKey)
	}
}

// setServing records that varnishd serves the active VCL, which makes the pod ready unless its probes are new.
func (a *agent) setServing() {
	next := &status{vcl: a.active.Name, version: a.varnishd.Version}
	if a.active.Probes && !a.warmingSince.IsZero() {
		next.unready = "waiting for the backends' probes to pass"
	}
	a.status.Store(next)
}

func (a *agent) setUnready(reason string) {
	next := *a.status.Load()
	next.unready = reason
	a.status.Store(&next)
}
