package agent_test

import (
	"io"
	"net"
	"testing"

	. "github.com/zonewise/zonewise/test/framework" //nolint:revive // Must and Check read best bare
)

// relay joins each connection to the address that target names at that moment, as a Service
// does, and returns its own address. It copies what clients send with forward.
func relay(t *testing.T, target func() string, forward func(io.Writer, io.Reader) (int64, error)) string {
	listener := Must(net.Listen("tcp", net.JoinHostPort(network.IP(), "0")))(t)
	t.Cleanup(func() { listener.Close() })
	join := func(client net.Conn) {
		defer client.Close()
		server, err := net.Dial("tcp", target())
		if err != nil {
			return
		}
		go func() {
			defer server.Close()
			_, _ = forward(server, client)
		}()
		_, _ = io.Copy(client, server)
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go join(client)
		}
	}()
	return listener.Addr().String()
}
