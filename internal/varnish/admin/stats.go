package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
)

// Counter is one of varnishd's counters.
type Counter struct {
	// Name is such as MAIN.cache_hit or VBE.vcl.backend.req.
	Name        string `json:"-"`
	Description string `json:"description"`
	// Flag is c or a for what only grows, g for a gauge and b for a bitmap.
	Flag  string `json:"flag"`
	Value uint64 `json:"value"`
}

// ReadCounters runs varnishstat, which alone knows the shared memory of its own Varnish version,
// and calls visit with each counter that matches a glob, or with all. An empty workdir is its default.
func ReadCounters(ctx context.Context, workdir string, visit func(Counter), globs ...string) error {
	args := []string{"-j", "-t", "1"}
	if workdir != "" {
		args = append(args, "-n", workdir)
	}
	for _, glob := range globs {
		args = append(args, "-f", glob)
	}
	varnishstat := exec.CommandContext(ctx, "varnishstat", args...)
	var stderr strings.Builder
	varnishstat.Stderr = &stderr
	out, err := varnishstat.StdoutPipe()
	if err != nil {
		return err
	}
	if err := varnishstat.Start(); err != nil {
		return err
	}
	// With many backends the output has megabytes, so it is never held whole.
	decodeErr := decodeCounters(json.NewDecoder(out), visit)
	_, _ = io.Copy(io.Discard, out) // lets the program end; Wait reports what matters
	if err := varnishstat.Wait(); err != nil {
		return fmt.Errorf("varnishstat: %w: %s", err, strings.TrimSpace(stderr.String()))
	}
	return decodeErr
}

// decodeCounters takes counters at the top, as before Varnish 6.5, or under the key "counters".
func decodeCounters(decoder *json.Decoder, visit func(Counter)) error {
	if opening, err := decoder.Token(); err != nil || opening != json.Delim('{') {
		return errors.Join(errors.New("varnishstat did not print a JSON object"), err)
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		switch name, _ := key.(string); {
		case name == "counters":
			err = decodeCounters(decoder, visit)
		case strings.Contains(name, "."):
			counter := Counter{Name: name}
			if err = decoder.Decode(&counter); err == nil {
				visit(counter)
			}
		default:
			err = decoder.Decode(&json.RawMessage{})
		}
		if err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	return err
}
