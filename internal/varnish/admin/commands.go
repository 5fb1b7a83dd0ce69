package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Listings are read as text, whose words have stayed the same since Varnish 6.0 while the
// columns and the JSON have not.

// Health is what an administrator says of a backend.
type Health string

// The states of backend.set_health.
const (
	// Auto leaves it to the backend's probe. Without one, the backend is healthy.
	Auto    Health = "auto"
	Healthy Health = "healthy"
	Sick    Health = "sick"
)

// Running reports whether the child, the process that serves HTTP, runs.
func (c *Client) Running(ctx context.Context) (bool, error) {
	status, err := c.Query(ctx, "status")
	return strings.Contains(status, "running"), err
}

// PIDs are the IDs of varnishd's two processes. Child is 0 while it is stopped.
type PIDs struct{ Manager, Child int }

// PIDs returns the IDs of varnishd's processes.
func (c *Client) PIDs(ctx context.Context) (pids PIDs, err error) {
	listing, err := c.Query(ctx, "pid")
	_, _ = fmt.Sscanf(listing, "Master: %d\nWorker: %d", &pids.Manager, &pids.Child) // the second line may be missing
	return pids, err
}

// VCLs lists the loaded VCLs.
type VCLs struct {
	// Active is "" until a VCL is used.
	Active   string
	Inactive []string
	// Discarded counts those that only requests and piped connections keep loaded.
	Discarded int
}

// VCLs returns the loaded VCLs.
func (c *Client) VCLs(ctx context.Context) (VCLs, error) {
	listing, err := c.Query(ctx, "vcl.list")
	return parseVCLs(listing), err
}

func parseVCLs(listing string) VCLs {
	var vcls VCLs
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		// The name follows the count of users, which is a dash while the child is stopped.
		busy := slices.IndexFunc(fields, func(field string) bool { return strings.Trim(field, "0123456789-") == "" })
		if busy < 1 || busy+1 == len(fields) {
			continue
		}
		switch name := fields[busy+1]; fields[0] {
		case "active":
			vcls.Active = name
		case "available":
			vcls.Inactive = append(vcls.Inactive, name)
		case "discarded":
			vcls.Discarded++
		}
	}
	return vcls
}

// SetHealth overrides the health of one backend of one VCL, which need not be active.
func (c *Client) SetHealth(ctx context.Context, vcl, backend string, health Health) error {
	_, err := c.Do(ctx, "backend.set_health", vcl+"."+backend, string(health))
	return err
}

// BackendState is what varnishd knows of a backend's health.
type BackendState struct {
	// Mark is the state that was last set.
	Mark Health
	// Probed is true if the backend has a probe, and ProbeSick if that has passed too seldom.
	Probed, ProbeSick bool
	// LastProbePassed is true if the newest probe passed. Those that .initial grants do not count.
	LastProbePassed bool
}

// Backend returns the state of one backend of one VCL.
func (c *Client) Backend(ctx context.Context, vcl, backend string) (BackendState, error) {
	listing, err := c.Query(ctx, "backend.list", "-p", vcl+"."+backend)
	return parseBackend(listing, vcl+"."+backend), err
}

func parseBackend(listing, name string) BackendState {
	state, answered := BackendState{Mark: Auto}, false
	for line := range strings.Lines(listing) {
		switch fields := strings.Fields(line); {
		case len(fields) > 2 && fields[0] == name:
			if mark := Health(fields[1]); mark == Sick || mark == Healthy {
				state.Mark = mark
			}
			state.ProbeSick = slices.ContainsFunc(fields[2:], func(field string) bool { return strings.EqualFold(field, "sick") })
		case len(fields) == 3 && fields[1] == "Good" && fields[2] == "Recv":
			answered = strings.HasSuffix(fields[0], "R")
		case len(fields) == 2 && fields[1] == "Happy":
			state.Probed, state.LastProbePassed = true, answered && strings.HasSuffix(fields[0], "H")
		}
	}
	return state
}

// Param is a run-time parameter.
type Param struct{ Value, Default string }

// Param returns a parameter.
func (c *Client) Param(ctx context.Context, name string) (Param, error) {
	reply, err := c.Query(ctx, "param.show", "-j", name)
	if err != nil {
		return Param{}, err
	}
	return parseParam(reply)
}

func parseParam(reply string) (Param, error) {
	// The format's version, the command and the time come first.
	var parts [4]json.RawMessage
	var param struct{ Value, Default json.RawMessage }
	err := json.Unmarshal([]byte(reply), &parts)
	if err == nil {
		err = json.Unmarshal(parts[3], &param)
	}
	if err != nil {
		return Param{}, fmt.Errorf("param.show: %w", err)
	}
	return Param{Value: asText(param.Value), Default: asText(param.Default)}, nil
}

// asText returns a string's content, or a number as it is written.
func asText(value json.RawMessage) (text string) {
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}
