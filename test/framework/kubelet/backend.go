package kubelet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"time"
)

// backendLinger is how long a deleted backend goes on serving, as a preStop sleep would make it.
const backendLinger = 2 * time.Second

// Backend is a Runtime that answers every request on the pod's first port with the pod's name.
func Backend(ctx context.Context, pod *Pod) error {
	listener, err := net.Listen("tcp", net.JoinHostPort(pod.IP, strconv.Itoa(int(pod.Spec.Containers[0].Ports[0].ContainerPort))))
	if err != nil {
		return err
	}
	server := &http.Server{ReadHeaderTimeout: time.Minute, Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintln(w, pod.Name)
	})}
	go server.Serve(listener) //nolint:errcheck // it ends only when closed below
	<-ctx.Done()
	if errors.Is(context.Cause(ctx), ErrDeleted) {
		time.Sleep(backendLinger)
	}
	return server.Close()
}
