package kubelet

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/controller"
)

// provisionVolumes installs a default storage class and serves its claims, as a cloud's zonal disks would.
func (k *Kubelet) provisionVolumes(ctx context.Context) error {
	kube := k.cluster.Kube
	if _, err := kube.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: "standard", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner:       "zonewise.io/stand-in",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}

	claims := controller.NewCache(&corev1.PersistentVolumeClaim{}, controller.Source[*corev1.PersistentVolumeClaim]{
		Client: kube.CoreV1().RESTClient(), Resource: "persistentvolumeclaims",
	})
	runner := controller.NewRunner(controller.Config{Name: "provisioner", Workers: 2, MaxBackoff: time.Second, Sync: func(ctx context.Context, key cache.ObjectName) error {
		claim, exists := claims.Get(key.Namespace, key.Name)
		if !exists || claim.Spec.VolumeName != "" {
			return nil
		}
		node, chosen := k.nodes.Get("", claim.Annotations["volume.kubernetes.io/selected-node"])
		if !chosen {
			return nil
		}
		if _, err := kube.CoreV1().PersistentVolumes().Create(ctx, volumeFor(claim, node), metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
			return err
		}
		return nil
	}})
	claims.OnEach(ctx, func(claim *corev1.PersistentVolumeClaim) { runner.Enqueue(cache.MetaObjectToName(claim)) })
	k.running.Go(func() { runner.Run(ctx, func() {}, claims) })
	return nil
}

func volumeFor(claim *corev1.PersistentVolumeClaim, node *corev1.Node) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: "pvc-" + string(claim.UID)},
		Spec: corev1.PersistentVolumeSpec{
			StorageClassName:       *claim.Spec.StorageClassName,
			Capacity:               claim.Spec.Resources.Requests,
			AccessModes:            claim.Spec.AccessModes,
			ClaimRef:               &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/never-mounted"}},
		},
	}
	for _, key := range []string{corev1.LabelFailureDomainBetaZone, corev1.LabelTopologyZone} {
		if zone := node.Labels[key]; zone != "" {
			volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
			}}}}
		}
	}
	return volume
}

func (k *Kubelet) boundClaims(ctx context.Context, pod *corev1.Pod) (map[string]string, error) {
	claims := map[string]string{}
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim == nil {
			continue
		}
		claim, err := k.cluster.Kube.CoreV1().PersistentVolumeClaims(pod.Namespace).Get(ctx, volume.PersistentVolumeClaim.ClaimName, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		if claim.Spec.VolumeName == "" {
			return nil, fmt.Errorf("claim %s is not bound", claim.Name)
		}
		claims[volume.Name] = claim.Spec.VolumeName
	}
	return claims, nil
}
