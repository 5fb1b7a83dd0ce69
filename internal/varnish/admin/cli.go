// Package admin talks to a varnishd: its management port, and its counters.
package admin

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The statuses of the management port that callers tell apart.
const (
	StatusOK        = 200
	statusTruncated = 201
	statusChallenge = 107
	// StatusParam is a bad argument, a pattern that matches nothing, or a VCL that does not compile.
	StatusParam = 106
)

const (
	headerSize    = 13
	challengeSize = 32
	// maxReply is far above varnishd's default cli_limit of 48 KiB.
	maxReply = 8 << 20
)

var (
	header  = regexp.MustCompile(`^(\d{3}) (\d+) *\n$`)
	version = regexp.MustCompile(`varnish-(?:plus-)?((\d+)\.(\d+)\.(\d+))\S* revision (\w+)`)
)

// ErrTruncated says that a reply is longer than varnishd's cli_limit. The connection is still good.
var ErrTruncated = errors.New("the reply is longer than cli_limit")

// Refusal is a command that varnishd turned down. The connection is still good.
type Refusal struct {
	Command string
	Status  int
	Message string
}

func (r *Refusal) Error() string {
	return fmt.Sprintf("%s: status %d: %s", r.Command, r.Status, strings.TrimSpace(r.Message))
}

// Refused reports whether err is a Refusal. After any other error but ErrTruncated a Client is useless.
func Refused(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}

// Version is the release of a varnishd.
type Version struct{ Full, Major, Minor, Patch, Revision string }

// Client is a connection to the management port, for one goroutine at a time.
type Client struct {
	// Version is zero if the greeting does not tell it.
	Version Version

	conn   io.ReadWriteCloser
	reader *bufio.Reader
}

// Dial connects to a management port and logs in.
func Dial(ctx context.Context, address string, secret []byte) (*Client, error) {
	conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	return Login(ctx, conn, secret)
}

// Login takes over a new connection, and closes it on failure.
func Login(ctx context.Context, conn io.ReadWriteCloser, secret []byte) (*Client, error) {
	c := &Client{conn: conn, reader: bufio.NewReader(conn)}
	banner, err := c.exchange(ctx, "connect", "")
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Status == statusChallenge && len(refusal.Message) >= challengeSize {
		challenge := refusal.Message[:challengeSize]
		answer := sha256.Sum256(fmt.Appendf(nil, "%s\n%s%s\n", challenge, secret, challenge))
		if banner, err = c.Do(ctx, "auth", fmt.Sprintf("%x", answer)); Refused(err) {
			err = errors.New("varnishd does not accept the secret")
		}
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	if parts := version.FindStringSubmatch(banner); parts != nil {
		c.Version = Version{parts[1], parts[2], parts[3], parts[4], parts[5]}
	}
	return c, nil
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }

// Do runs one command and returns its output. Each argument reaches the manager as exactly that
// text. For the commands that it passes on to the child, such as ban, none may hold a space.
// The output may be cut short, so what is to be acted on is read with Query.
func (c *Client) Do(ctx context.Context, command string, args ...string) (string, error) {
	output, err := c.send(ctx, command, args)
	if errors.Is(err, ErrTruncated) {
		return output, nil // the command has succeeded all the same
	}
	return output, err
}

// Query returns the whole output of a command that changes nothing, and raises cli_limit if it must.
func (c *Client) Query(ctx context.Context, command string, args ...string) (string, error) {
	output, err := c.send(ctx, command, args)
	if errors.Is(err, ErrTruncated) {
		switch _, raiseErr := c.Do(ctx, "param.set", "cli_limit", fmt.Sprint(maxReply, "b")); {
		case raiseErr == nil:
			output, err = c.send(ctx, command, args)
		case !Refused(raiseErr):
			err = raiseErr
		}
	}
	if err != nil {
		return "", err
	}
	return output, nil
}

func (c *Client) send(ctx context.Context, command string, args []string) (string, error) {
	line := command
	for _, arg := range args {
		line += " " + escape(arg)
	}
	return c.exchange(ctx, command, line+"\n")
}

func (c *Client) exchange(ctx context.Context, command, request string) (string, error) {
	// Closing interrupts any connection, also a forwarded one that knows no deadlines.
	defer context.AfterFunc(ctx, c.Close)()
	var status int
	var body string
	var err error
	if request != "" {
		_, err = io.WriteString(c.conn, request)
	}
	if err == nil {
		status, body, err = readReply(c.reader)
	}
	switch {
	case err != nil && ctx.Err() != nil:
		return "", fmt.Errorf("%s: %w", command, ctx.Err())
	case err != nil:
		return "", fmt.Errorf("%s: %w", command, err)
	case status == statusTruncated:
		return body, fmt.Errorf("%s: %w", command, ErrTruncated)
	case status != StatusOK:
		return "", &Refusal{Command: command, Status: status, Message: body}
	}
	return body, nil
}

func readReply(r io.Reader) (status int, body string, err error) {
	head := make([]byte, headerSize)
	if _, err := io.ReadFull(r, head); err != nil {
		return 0, "", err
	}
	parts := header.FindSubmatch(head)
	if parts == nil {
		return 0, "", fmt.Errorf("%q is not a reply of varnishd's management port", head)
	}
	status, _ = strconv.Atoi(string(parts[1])) // the header has room for few digits only
	size, _ := strconv.Atoi(string(parts[2]))
	if size > maxReply {
		return 0, "", fmt.Errorf("a reply of %d bytes is over the limit of %d", size, maxReply)
	}
	rest := make([]byte, size+1) // a newline follows the body
	if _, err := io.ReadFull(r, rest); err != nil {
		return 0, "", err
	}
	return status, string(rest[:size]), nil
}

// escape writes every byte that the parser could act on in octal. Quotes would not do: Varnish
// 7.1 refuses two quoted arguments in a row.
func escape(arg string) string {
	if arg == "" {
		return `""`
	}
	var out strings.Builder
	for _, c := range []byte(arg) {
		if c <= ' ' || c > '~' || c == '"' || c == '\\' {
			fmt.Fprintf(&out, `\%03o`, c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}
