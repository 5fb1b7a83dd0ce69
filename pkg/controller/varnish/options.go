package varnish

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	// localAgentImage is the name under which "make image" builds by default.
	localAgentImage = "zonewise:dev"

	defaultVarnishImage = "varnish:9.0.3"
	firstVarnishImage   = "varnish:8.0.2"
)

// Options are the loop's flags.
type Options struct {
	VarnishImage string
	AgentImage   string
	// RestoreDelay is how long a deleted VCL ConfigMap or cluster may take to be created again.
	RestoreDelay time.Duration
}

// NewOptions returns the defaults.
func NewOptions() *Options {
	return &Options{VarnishImage: defaultVarnishImage, RestoreDelay: 10 * time.Second}
}

// AddFlags registers the options.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	flags.StringVar(&o.VarnishImage, "varnish-image", o.VarnishImage, "Stock Varnish image for clusters that name none.")
	flags.StringVar(&o.AgentImage, "agent-image", o.AgentImage, "Image that brings the agent into Varnish pods. The default is the operator's own, or "+localAgentImage+" outside a cluster.")
}

// Validate names the flag that is wrong.
func (o *Options) Validate() error {
	if o.VarnishImage == "" {
		return fmt.Errorf("--varnish-image: must name an image")
	}
	return nil
}

// images are what Varnish pods run.
type images struct{ varnish, agent string }

// images finds the agent's image in the operator's own pod, so that users name it only once.
func (o *Options) images(ctx context.Context, kube kubernetes.Interface) (images, error) {
	namespace, name := os.Getenv("POD_NAMESPACE"), os.Getenv("POD_NAME")
	switch {
	case o.AgentImage != "":
		return images{o.VarnishImage, o.AgentImage}, nil
	case namespace == "" || name == "":
		return images{o.VarnishImage, localAgentImage}, nil
	}
	pod, err := kube.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return images{}, fmt.Errorf("read the operator's own image: %w", err)
	}
	for _, container := range pod.Spec.Containers {
		if container.Name == "zonewise" {
			return images{o.VarnishImage, container.Image}, nil
		}
	}
	return images{}, fmt.Errorf("--agent-image is needed, since pod %s has no container named zonewise", name)
}
