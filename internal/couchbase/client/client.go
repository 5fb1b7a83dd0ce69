// Package client calls the part of Couchbase Server's REST API that forms a
// cluster and keeps it. It fits Enterprise Edition 7.2 to 8.0.
//
// It has no way to send allowUnsafe.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/zonewise/zonewise/internal/couchbase"
)

const (
	dialTimeout = 2 * time.Second
	readTimeout = 10 * time.Second
	// writeTimeout outlasts the slowest call, adding a node, to which the server gives 240 s.
	writeTimeout = 250 * time.Second

	maxReply     = 32 << 20
	maxErrorText = 400
)

// Credentials are those of the cluster's administrator.
type Credentials struct{ Username, Password string }

// NewTransport returns a transport that goes straight to the address it is given, never
// through a proxy.
func NewTransport() *http.Transport {
	return &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		MaxIdleConnsPerHost: 1,
		IdleConnTimeout:     time.Minute,
	}
}

// Client calls one node. It follows no redirect, so the credentials go to that node alone.
type Client struct {
	Transport http.RoundTripper
	// Address is the node's host and port.
	Address     string
	Credentials Credentials
}

// Error is a reply other than 200.
type Error struct {
	Status int
	// Text is the start of the reply. The server has four shapes of error, so it stays unparsed.
	Text string
}

func (e *Error) Error() string {
	return strings.TrimSpace(fmt.Sprintf("Couchbase answered %d %s %s", e.Status, http.StatusText(e.Status), e.Text))
}

// Is lets errors.Is match a 401 with couchbase.ErrUnauthorized.
func (e *Error) Is(target error) bool {
	return target == couchbase.ErrUnauthorized && e.Status == http.StatusUnauthorized
}

// IsDeltaRecoveryImpossible reports whether a rebalance was refused because a node needs full recovery.
func IsDeltaRecoveryImpossible(err error) bool {
	return refused(err, http.StatusBadRequest, "deltaRecoveryNotPossible")
}

func refused(err error, status int, fragment string) bool {
	reply, ok := errors.AsType[*Error](err)
	return ok && reply.Status == status && strings.Contains(reply.Text, fragment)
}

func get[T any](ctx context.Context, c Client, path string) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var value T
	reply, err := c.call(ctx, http.MethodGet, path, "", "")
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(reply, &value); err != nil {
		return value, fmt.Errorf("GET %s: not a reply of Couchbase's: %w", path, err)
	}
	return value, nil
}

func (c Client) post(ctx context.Context, path string, form url.Values) error {
	return c.write(ctx, http.MethodPost, path, "application/x-www-form-urlencoded", form.Encode())
}

func (c Client) write(ctx context.Context, method, path, contentType, body string) error {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err := c.call(ctx, method, path, contentType, body)
	return err
}

func (c Client) call(ctx context.Context, method, path, contentType, body string) ([]byte, error) {
	// Some paths come from the server's replies. Without a leading slash one could name another host.
	if !strings.HasPrefix(path, "/") {
		return nil, fmt.Errorf("%s %.100q: not a path", method, path)
	}
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.Address+path, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.SetBasicAuth(c.Credentials.Username, c.Credentials.Password)
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	reply, err := c.send(request)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		// Our own port differs each time, and would make a condition change with every try.
		err = &net.OpError{Op: failure.Op, Net: failure.Net, Addr: failure.Addr, Err: failure.Err}
	}
	if err != nil {
		return nil, fmt.Errorf("%s %.100s: %w", method, request.URL.Path, err)
	}
	return reply, nil
}

func (c Client) send(request *http.Request) ([]byte, error) {
	response, err := c.Transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(response.Body, maxReply+1))
	switch {
	case err != nil:
		return nil, err
	case len(reply) > maxReply:
		return nil, fmt.Errorf("the reply is larger than %d MiB", maxReply>>20)
	case response.StatusCode != http.StatusOK:
		return nil, &Error{Status: response.StatusCode, Text: c.quote(string(reply))}
	}
	return reply, nil
}

// quote makes the server's words fit for a log, an Event or a condition.
func (c Client) quote(text string) string {
	if password := c.Credentials.Password; password != "" {
		text = strings.NewReplacer(password, "***", url.QueryEscape(password), "***").Replace(text)
	}
	return strings.Join(strings.Fields(strings.ToValidUTF8(text[:min(len(text), maxErrorText)], "")), " ")
}
