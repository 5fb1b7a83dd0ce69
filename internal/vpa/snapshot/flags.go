package snapshot

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/pkg/controller"
)

// The loop's flags are in a ConfigMap in kube-public, where the plugin finds them without knowing
// the operator's namespace. While there is none, they are the defaults.
const (
	flagsConfigMap = "zonewise-vpa"
	flagsKey       = "flags"
)

// PublishFlags makes the operator's flags known to the plugin.
func PublishFlags(ctx context.Context, kube kubernetes.Interface, defaults sizing.Defaults) error {
	published, err := publishedFlags(ctx, kube)
	if err == nil && published != defaults.Args() {
		_, err = kube.CoreV1().ConfigMaps(metav1.NamespacePublic).Apply(ctx,
			corev1apply.ConfigMap(flagsConfigMap, metav1.NamespacePublic).WithData(map[string]string{flagsKey: defaults.Args()}),
			metav1.ApplyOptions{FieldManager: controller.FieldManager, Force: true})
	}
	return err
}

func publishedFlags(ctx context.Context, kube kubernetes.Interface) (string, error) {
	switch configMap, err := kube.CoreV1().ConfigMaps(metav1.NamespacePublic).Get(ctx, flagsConfigMap, metav1.GetOptions{}); {
	case err == nil:
		return configMap.Data[flagsKey], nil
	case apierrors.IsNotFound(err):
		return "", nil
	default:
		return "", fmt.Errorf("read the operator's flags: %w", err)
	}
}
