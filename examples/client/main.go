// Command client creates a VarnishCluster through the typed client, and follows it through an
// informer and a lister until it is ready.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned"
	"github.com/zonewise/zonewise/pkg/generated/informers/externalversions"
	varnishinformers "github.com/zonewise/zonewise/pkg/generated/informers/externalversions/varnish/v1alpha1"
)

var (
	namespace = flag.String("namespace", "default", "namespace of the VarnishCluster")
	name      = flag.String("name", "example", "name of the VarnishCluster")
	app       = flag.String("app", "nginx", "value of the backend pods' app label")
	timeout   = flag.Duration("timeout", 5*time.Minute, "how long to wait until it is ready")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(clientcmd.NewDefaultClientConfigLoadingRules(), nil).ClientConfig()
	if err != nil {
		return err
	}
	client, err := versioned.NewForConfig(config)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, *timeout)
	defer cancel()

	if err := create(ctx, client); err != nil {
		return err
	}
	return follow(ctx, client)
}

func create(ctx context.Context, client versioned.Interface) error {
	_, err := client.VarnishV1alpha1().VarnishClusters(*namespace).Create(ctx, &v1alpha1.VarnishCluster{
		ObjectMeta: metav1.ObjectMeta{Name: *name},
		Spec: v1alpha1.VarnishClusterSpec{
			Replicas: new(int32(3)),
			VCL:      v1alpha1.VCL{ConfigMapName: *name + "-vcl", EntrypointFileName: "entrypoint.vcl"},
			Backend: v1alpha1.Backend{
				Selector:      map[string]string{"app": *app},
				ZoneBalancing: v1alpha1.ZoneBalancing{Type: v1alpha1.ZoneBalancingAuto},
			},
			Service: v1alpha1.Service{Port: 80},
		},
	}, metav1.CreateOptions{})
	switch {
	case err == nil:
		fmt.Printf("%s/%s created\n", *namespace, *name)
	case apierrors.IsAlreadyExists(err):
		fmt.Printf("%s/%s exists, and is left as it is\n", *namespace, *name)
	default:
		return err
	}
	return nil
}

// follow works as a controller does: handlers only signal, and the state is read from the lister.
func follow(ctx context.Context, client versioned.Interface) error {
	factory := externalversions.NewSharedInformerFactoryWithOptions(client, 0, externalversions.WithNamespace(*namespace))
	defer factory.Shutdown()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	clusters, changed := factory.Varnish().V1alpha1().VarnishClusters(), make(chan struct{}, 1)
	notify := func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	if _, err := clusters.TypedInformer().AddTypedEventHandler(varnishinformers.VarnishClusterHandlerFuncs{
		AddFunc:    func(*v1alpha1.VarnishCluster) { notify() },
		UpdateFunc: func(_, _ *v1alpha1.VarnishCluster) { notify() },
		DeleteFunc: func(varnishinformers.DeletedVarnishCluster) { notify() },
	}); err != nil {
		return err
	}
	factory.StartWithContext(ctx)
	if err := factory.WaitForCacheSyncWithContext(ctx).AsError(); err != nil {
		return err
	}

	for shown := ""; ; {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%s is not ready: %w", *name, context.Cause(ctx))
		case <-changed:
		}
		vc, err := clusters.Lister().VarnishClusters(*namespace).Get(*name)
		if err != nil {
			return err
		}
		state, ready := describe(vc)
		if state != shown {
			fmt.Println(state)
			shown = state
		}
		if ready {
			return nil
		}
	}
}

func describe(vc *v1alpha1.VarnishCluster) (state string, ready bool) {
	condition := meta.FindStatusCondition(vc.Status.Conditions, v1alpha1.ConditionReady)
	// Until the generations match, the status is about an earlier spec.
	if condition == nil || vc.Status.ObservedGeneration != vc.Generation {
		return "waiting for the operator", false
	}
	state = fmt.Sprintf("%s: %d of %d pods ready, %d backends", condition.Reason, vc.Status.ReadyReplicas, *vc.Spec.Replicas, vc.Status.Backends)
	return state, condition.Status == metav1.ConditionTrue
}
