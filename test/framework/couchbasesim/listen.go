package couchbasesim

import (
	"context"
	"net"
	"net/http"
	"time"
)

// Listen serves handler on a node's ports at ip until ctx ends. The TLS port is only there to
// be probed, and speaks plain HTTP.
func Listen(ctx context.Context, ip string, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
	defer server.Close()
	for _, port := range []string{"8091", "18091"} {
		listener, err := net.Listen("tcp", net.JoinHostPort(ip, port))
		if err != nil {
			return err
		}
		go server.Serve(listener) //nolint:errcheck // it ends only when closed
	}
	<-ctx.Done()
	return nil
}
