// Package reach finds out whether an address can be reached, without sending it a request.
package reach

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/outlier"
)

// The kernel repeats a lost SYN only after a second, so a check makes a few short attempts instead.
const (
	attempts       = 3
	attemptTimeout = 200 * time.Millisecond
)

// Check opens a TCP connection and closes it.
func Check(ctx context.Context, address netip.AddrPort) outlier.Reachability {
	dialer := net.Dialer{Timeout: attemptTimeout}
	for range attempts {
		conn, err := dialer.DialContext(ctx, "tcp", address.String())
		netErr, isNetErr := errors.AsType[net.Error](err)
		switch {
		case err == nil:
			_ = conn.Close()
			return outlier.Reachable
		case errors.Is(err, syscall.ECONNREFUSED):
			return outlier.Refused
		case errors.Is(err, syscall.EHOSTUNREACH), errors.Is(err, syscall.ENETUNREACH):
			return outlier.Silent
		case !isNetErr || !netErr.Timeout():
			return outlier.Unknown
		}
	}
	return outlier.Silent
}
