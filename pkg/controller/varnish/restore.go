package varnish

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// What a cluster has had is never made afresh: it is brought back, or awaited. The inventory says
// what it has had. A VCL other than the default also has a backup, which has no owner, so that
// it outlives "kubectl replace --force" of the cluster.

const (
	// annotationBackupOf names the ConfigMap that a backup was taken from.
	annotationBackupOf = "zonewise.io/backup-of"
	// secretRestoreTimeout is how long a restored cluster waits for its Secrets, which many backups leave out.
	secretRestoreTimeout = time.Minute
)

// planBackup records the VCL that is there.
func (p *plan) planBackup(s *snapshot) {
	if p.inventory = (&controller.Inventory{}); isDefaultVCL(s.configMap) {
		p.inventory.DefaultVCL = s.configMap.Name
		return
	}
	p.backup = vclOf(s.configMap)
	objectMeta := vclBackup.ownerlessMeta(s.vc, s.vc.Namespace)
	objectMeta.Annotations = merged(p.backup.Annotations, objectMeta.Annotations, map[string]string{annotationBackupOf: s.configMap.Name})
	p.backup.ObjectMeta = objectMeta
}

// replacementVCL returns what a missing ConfigMap is to hold, or else why it stays missing.
func (p *plan) replacementVCL(s *snapshot) (*corev1.ConfigMap, outcome.Outcome) {
	name := s.vc.Spec.VCL.ConfigMapName
	last, version := lastVCL(s)
	switch {
	case isNew(s):
		return defaultVCL(s.vc), outcome.Outcome{}
	case last == nil && s.restored:
		return nil, outcome.New(controller.ReasonWaitingForRestore,
			"this is a copy of an earlier cluster: restore its ConfigMap %s, or remove the annotation %s to get the default VCL", name, controller.InventoryAnnotation)
	case last == nil:
		return nil, outcome.New(reasonConfigMapMissing,
			"ConfigMap %s does not exist, and a cluster that has had a VCL does not get the default: correct vcl.configMapName, or create it "+
				"(kubectl zonewise vcl --default prints the default)", name)
	case editedUnseen(s, version):
		return nil, outcome.New(reasonBackupOutdated,
			"ConfigMap %s was edited and deleted while the operator was away, and is not brought back without that edit: create it again", name)
	case s.now.Before(s.restoreAt):
		p.syncAt = s.restoreAt
		reason := reasonConfigMapMissing
		if s.restored {
			reason = controller.ReasonWaitingForRestore
		}
		return nil, outcome.New(reason, "ConfigMap %s does not exist: unless you create it, it comes back as it was at %s", name, s.restoreAt.UTC().Format(time.RFC3339))
	}
	return vclOf(last), outcome.Outcome{}
}

// isNew reports that nothing tells of a VCL that the cluster, or the one that it replaces, has had.
// The status and the pods speak for clusters that other operators made.
func isNew(s *snapshot) bool {
	served, _ := firstReport(s.pods, v1alpha1.AnnotationConfigMapVersion)
	return s.inventory.UID == "" && s.vc.Status.VCL.ConfigMapVersion == "" && served == nil &&
		s.backup == nil && (s.deleted == nil || isDefaultVCL(s.deleted))
}

// lastVCL returns what the missing ConfigMap held, if we know, and at which resourceVersion.
func lastVCL(s *snapshot) (last *corev1.ConfigMap, version string) {
	switch name, version := s.vc.Spec.VCL.ConfigMapName, s.vc.Status.VCL.ConfigMapVersion; {
	case s.deleted != nil && s.deleted.Name == name:
		return s.deleted, s.deleted.ResourceVersion
	case s.backup != nil && s.backup.Annotations[annotationBackupOf] == name:
		return s.backup, version
	case s.inventory.DefaultVCL == name:
		return defaultVCL(s.vc), version
	}
	return nil, ""
}

// editedUnseen reports that a pod serves a later version than we know. Status remembers it when that pod is gone.
func editedUnseen(s *snapshot, known string) bool {
	current := meta.FindStatusCondition(s.vc.Status.Conditions, v1alpha1.ConditionVCLCurrent)
	return current != nil && current.Reason == reasonBackupOutdated || slices.ContainsFunc(s.pods, func(pod *corev1.Pod) bool {
		order, err := resourceversion.CompareResourceVersion(pod.Annotations[v1alpha1.AnnotationConfigMapVersion], known)
		return err == nil && order > 0
	})
}

// awaitedSecret names a Secret that must not be made afresh yet: a restore skips what exists.
func awaitedSecret(s *snapshot) error {
	// A cluster whose ConfigMap we bring back ourselves was replaced, and nothing is on its way.
	replaced := s.configMap == nil && (s.deleted != nil || s.backup != nil)
	deadline := s.vc.CreationTimestamp.Add(secretRestoreTimeout)
	if i := slices.IndexFunc(s.secrets, func(use secretUse) bool { return use.live == nil }); i >= 0 && s.restored && !replaced && s.now.Before(deadline) {
		return outcome.New(controller.ReasonWaitingForRestore, "this is a copy of an earlier cluster: unless its Secret %s is restored by %s, it gets a new one",
			s.secrets[i].meta.Name, deadline.UTC().Format(time.RFC3339))
	}
	return nil
}

func defaultVCL(vc *v1alpha1.VarnishCluster) *corev1.ConfigMap {
	return &corev1.ConfigMap{Data: vcl.Defaults(vc.Spec.VCL.EntrypointFileName)}
}

// isDefaultVCL holds whatever the entrypoint is called.
func isDefaultVCL(configMap *corev1.ConfigMap) bool {
	files := vcl.FromConfigMap(configMap, "").Files
	return configMap.Annotations[v1alpha1.AnnotationVCLVersion] == "" &&
		slices.ContainsFunc(slices.Collect(maps.Keys(files)), func(key string) bool { return maps.Equal(files, vcl.Defaults(key)) })
}

// vclOf copies what the pods read. With its labels, a deployment tool would take the copy for its own.
func vclOf(configMap *corev1.ConfigMap) *corev1.ConfigMap {
	copied := &corev1.ConfigMap{Data: maps.Clone(configMap.Data), BinaryData: maps.Clone(configMap.BinaryData)}
	if version := configMap.Annotations[v1alpha1.AnnotationVCLVersion]; version != "" {
		metav1.SetMetaDataAnnotation(&copied.ObjectMeta, v1alpha1.AnnotationVCLVersion, version)
	}
	return copied
}
