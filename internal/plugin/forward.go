package plugin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/backends"
)

// forward is the purge.Dialer for a caller outside the cluster. It opens no local port.
func (s *session) forward(ctx context.Context, pod backends.Endpoint, port int) (io.ReadWriteCloser, error) {
	type result struct {
		tunnel *tunnel
		err    error
	}
	opened := make(chan result)
	go func() { // client-go's dialers take no context
		t, err := s.openTunnel(pod, port)
		select {
		case opened <- result{t, err}:
		case <-ctx.Done():
			if err == nil {
				t.Close()
			}
		}
	}()
	select {
	case o := <-opened:
		if o.err != nil {
			return nil, fmt.Errorf("port-forward: %w", o.err)
		}
		return o.tunnel, nil
	case <-ctx.Done():
		return nil, fmt.Errorf("port-forward: no answer from the pod's node: %w", ctx.Err())
	}
}

// openTunnel dials as kubectl port-forward does: through a WebSocket, else with plain SPDY.
func (s *session) openTunnel(pod backends.Endpoint, port int) (_ *tunnel, err error) {
	defer outcome.Recover(&err)
	url := s.api.Kube.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("portforward").URL()
	webSocket, err := portforward.NewSPDYOverWebsocketDialerForStreaming(url, s.api.Config)
	if err != nil {
		return nil, err
	}
	transport, upgrader, err := spdy.RoundTripperFor(s.api.Config)
	if err != nil {
		return nil, err
	}
	plain := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	connection, _, err := portforward.NewFallbackDialerForStreaming(webSocket, plain, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	}).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, err
	}

	open := func(streamType string) (httpstream.Stream, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, streamType)
		headers.Set(corev1.PortHeader, strconv.Itoa(port))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return connection.CreateStream(headers)
	}
	errorStream, err := open(corev1.StreamTypeError)
	if err != nil {
		return nil, errors.Join(err, connection.Close())
	}
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return nil, errors.Join(err, connection.Close())
	}
	t := &tunnel{ReadWriter: data, connection: connection, kubeletError: sync.OnceValue(func() []byte {
		text, _ := io.ReadAll(errorStream) // what came before an error is all there is to say
		return text
	})}
	go t.kubeletError() // the connection stalls while a stream has data that nobody reads
	return t, nil
}

// tunnel is a connection to a port of one pod.
type tunnel struct {
	io.ReadWriter
	connection httpstream.Connection
	// kubeletError waits until the kubelet ends the tunnel, and returns its reason.
	kubeletError func() []byte
}

// Read gives the kubelet's reason, such as a refused connection, in place of a bare EOF.
func (t *tunnel) Read(buffer []byte) (int, error) {
	n, err := t.ReadWriter.Read(buffer)
	if err != nil {
		if text := t.kubeletError(); len(text) > 0 {
			err = fmt.Errorf("port-forward: %s", text)
		}
	}
	return n, err
}

func (t *tunnel) Close() error { return t.connection.Close() }
