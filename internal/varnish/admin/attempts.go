package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
)

// attemptFormat parts its fields by tabs, which varnishncsa escapes in values.
const attemptFormat = `%{VSL:BackendOpen[2]}x\t%{VSL:Begin[3]}x\t%{VSL:BerespStatus}x\t%{VSL:FetchError}x\t%m %{Host}i%U%q`

var (
	connectError = regexp.MustCompile(`^backend (\S+): fail\b`)
	// Other errors after the headers are ours or the client's, such as a full cache.
	brokenBody = regexp.MustCompile(`insufficient bytes|^chunked`)
)

// Attempt is one try of varnishd to get a response from a backend.
type Attempt struct {
	// Backend is its name in the VCL.
	Backend string
	// Request is the method, the host and the URL.
	Request string
	Retry   bool
	// Status is 0 if there is nothing to judge: no connection, a pipe, or a client that broke off.
	// Without a response it is 503.
	Status int
	// Broken is true if the connection could not be made, or did not bring a whole response.
	Broken bool
}

// FollowAttempts calls visit as each attempt ends, until ctx does or varnishncsa fails. It follows
// varnishd through restarts. In the log it skips each client's request whole, so hits cost next to nothing.
func FollowAttempts(ctx context.Context, workdir string, visit func(Attempt)) error {
	args := []string{"-b", "-t", "off", "-F", attemptFormat}
	if workdir != "" {
		args = append(args, "-n", workdir)
	}
	varnishncsa := exec.CommandContext(ctx, "varnishncsa", args...)
	varnishncsa.SysProcAttr = endWithParent()
	var stderr lastWrite
	varnishncsa.Stderr = &stderr
	out, err := varnishncsa.StdoutPipe()
	if err != nil {
		return err
	}
	if err := varnishncsa.Start(); err != nil {
		return err
	}
	for lines := bufio.NewReader(out); err == nil; {
		var line string
		line, err = lines.ReadString('\n')
		if attempt, ok := parseAttempt(line); ok {
			visit(attempt)
		}
	}
	if errors.Is(err, io.EOF) {
		err = errors.New("it ended")
	}
	return fmt.Errorf("varnishncsa: %w: %s", errors.Join(err, varnishncsa.Wait()), strings.TrimSpace(string(stderr)))
}

func parseAttempt(line string) (a Attempt, ok bool) {
	fields := strings.SplitN(strings.TrimSuffix(line, "\n"), "\t", 5)
	if len(fields) < 5 {
		return a, false
	}
	backend, fetchError := fields[0], fields[3]
	a = Attempt{Backend: backend, Retry: fields[1] == "retry", Request: fields[4]}
	if match := connectError.FindStringSubmatch(fetchError); match != nil {
		a.Backend, a.Broken = match[1], true
	} else if !strings.Contains(fetchError, "req.body") {
		a.Status, _ = strconv.Atoi(fields[2]) // a dash gives 0
		a.Broken = fetchError != "-" && (a.Status >= 500 || brokenBody.MatchString(fetchError))
	}
	// Varnish 6 puts the VCL's name first.
	a.Backend = a.Backend[strings.LastIndex(a.Backend, ".")+1:]
	return a, a.Backend != "-"
}

// lastWrite keeps the last thing that a long-lived program has said.
type lastWrite []byte

func (w *lastWrite) Write(p []byte) (int, error) {
	*w = append((*w)[:0], p...)
	return len(p), nil
}
