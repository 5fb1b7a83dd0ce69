package resilience

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// annotationKubeconfig makes a pod run varnishd, and an agent that uses the named kubeconfig.
const annotationKubeconfig = "example.com/kubeconfig"

const agentPackage = "./cmd/varnish-agent"

// runVarnish only answers the probes of pods without annotationKubeconfig.
func runVarnish(ctx context.Context, pod *kubelet.Pod) error {
	path, annotated := pod.Annotations[annotationKubeconfig]
	if !annotated {
		server := &http.Server{
			Addr: net.JoinHostPort(pod.IP, fmt.Sprint(v1alpha1.AgentHealthPort)), ReadHeaderTimeout: time.Minute,
			Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		return server.ListenAndServe()
	}
	agent, err := c.Binary(agentPackage)
	if err != nil {
		return err
	}
	redirected := *pod
	redirected.Pod = pod.DeepCopy()
	for i := range redirected.Spec.Containers {
		container := &redirected.Spec.Containers[i]
		container.Env = append(container.Env, corev1.EnvVar{Name: "KUBECONFIG", Value: path})
	}
	return kubelet.Varnish(c, agent)(ctx, &redirected)
}
