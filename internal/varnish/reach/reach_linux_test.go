package reach

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/outlier"
	"github.com/zonewise/zonewise/test/framework/blackhole"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func listen(t *testing.T, host string) (*blackhole.Listener, netip.AddrPort) {
	listener := must(blackhole.Listen(host + ":0"))
	t.Cleanup(func() { listener.Close() })
	return listener, netip.MustParseAddrPort(listener.Addr().String())
}

func silence(t *testing.T, listener *blackhole.Listener) {
	if err := listener.Silence(true); err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func TestStalled(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		isStalled := func(address netip.AddrPort, listenPort uint16) bool {
			return slices.Contains(must(Stalled(address.Addr().Is6(), listenPort)), address)
		}
		t.Run("an open connection to "+host, func(t *testing.T) {
			t.Parallel()
			listener, address := listen(t, host)
			client := must(net.Dial("tcp", address.String()))
			defer client.Close()
			defer must(listener.Accept()).Close()
			if isStalled(address, 1) {
				t.Error("an idle connection is stalled")
			}
			silence(t, listener)
			must(client.Write([]byte("GET")))
			await(t, "the connection to stall", func() bool { return isStalled(address, 1) })
			if isStalled(address, netip.MustParseAddrPort(client.LocalAddr().String()).Port()) {
				t.Error("a connection from the port to skip is listed")
			}
		})
		t.Run("a new connection to "+host, func(t *testing.T) {
			t.Parallel()
			listener, address := listen(t, host)
			silence(t, listener)
			go func() { _, _ = new(net.Dialer).DialContext(t.Context(), "tcp", address.String()) }()
			await(t, "the connection to stall", func() bool { return isStalled(address, 1) })
		})
	}
}

func TestCheck(t *testing.T) {
	listener, address := listen(t, "127.0.0.1")
	// A machine that is busy enough makes any answer late.
	await(t, "a check to pass", func() bool { return Check(t.Context(), address) == outlier.Reachable })
	silence(t, listener)
	if got := Check(t.Context(), address); got != outlier.Silent {
		t.Errorf("a silent address gives %v", got)
	}
	listener.Close()
	await(t, "a check to be refused", func() bool { return Check(t.Context(), address) == outlier.Refused })
}
