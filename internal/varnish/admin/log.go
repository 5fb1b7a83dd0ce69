package admin

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
)

// ReadLog runs varnishlog, which alone knows the shared memory of its own Varnish version, and
// calls visit with the transaction, tag and text of each record. The arguments must have -v or -g raw.
func ReadLog(ctx context.Context, workdir string, args []string, visit func(id uint32, tag, text string) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if workdir != "" {
		args = append(args, "-n", workdir)
	}
	varnishlog := exec.CommandContext(ctx, "varnishlog", args...)
	varnishlog.SysProcAttr = endWithParent()
	out, err := varnishlog.StdoutPipe()
	if err == nil {
		err = varnishlog.Start()
	}
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(out)
	for lines.Buffer(nil, 128<<10); err == nil && lines.Scan(); {
		// A record reads "--  32770 BereqHeader  b Host: shop". A raw one has no dashes.
		number, rest, _ := strings.Cut(strings.TrimLeft(lines.Text(), "- "), " ")
		tag, rest, _ := strings.Cut(rest, " ")
		_, text, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
		if id, notRecord := strconv.ParseUint(number, 10, 64); notRecord == nil {
			err = visit(uint32(id), tag, text)
		}
	}
	if err == nil {
		err = lines.Err()
	}
	if err != nil {
		cancel()
	}
	if waitErr := varnishlog.Wait(); err == nil && waitErr != nil {
		return fmt.Errorf("varnishlog: %w", waitErr)
	}
	return err
}
