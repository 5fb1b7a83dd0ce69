//go:build !linux

package reach

import (
	"errors"
	"net/netip"
)

// Stalled needs Linux.
func Stalled(bool, uint16) ([]netip.AddrPort, error) { return nil, errors.ErrUnsupported }
