package kubelet

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

func (k *Kubelet) createStorageClass(ctx context.Context) error {
	_, err := k.cluster.Kube.StorageV1().StorageClasses().Create(ctx, &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: "standard", Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
		Provisioner:       "zonewise.io/stand-in",
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// provisionVolume serves a claim once the scheduler has picked a node, as a cloud's zonal disks would.
func (k *Kubelet) provisionVolume(ctx context.Context, key cache.ObjectName) error {
	const selectedNode = "volume.kubernetes.io/selected-node"
	claim, err := k.claims.PersistentVolumeClaims(key.Namespace).Get(key.Name)
	if waiting := err == nil && claim.Spec.VolumeName == "" && claim.Annotations[selectedNode] != ""; !waiting {
		return nil
	}
	node, err := k.nodes.Get(claim.Annotations[selectedNode])
	if err != nil {
		return err
	}
	if _, err := k.cluster.Kube.CoreV1().PersistentVolumes().Create(ctx, volumeFor(claim, node), metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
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
