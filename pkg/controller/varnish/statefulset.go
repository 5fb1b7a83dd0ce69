package varnish

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/internal/digest"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// These record which of the user's labels the pod template took, and when.
const (
	annotationTemplateHash   = "zonewise.io/template-hash"
	annotationTemplateLabels = "zonewise.io/template-labels"
)

var errClaimsChanged = outcome.New(reasonClaimsChanged, "varnish.extraVolumeClaimTemplates differs from the StatefulSet's, which Kubernetes does not let change: "+
	"undo the edit, or delete the StatefulSet to restart every pod with the new claims")

func (p *plan) planStatefulSet(s *snapshot) {
	live := s.statefulSet
	if p.statefulSet = newStatefulSet(s, p.inherited); live == nil {
		return
	}
	if !sameClaims(p.statefulSet.Spec.VolumeClaimTemplates, live.Spec.VolumeClaimTemplates) {
		p.problems.Record(errClaimsChanged)
		// The new template may mount a claim that the pods cannot get. Scaling goes on.
		p.statefulSet.Spec.Template = live.Spec.Template
		for key := range p.statefulSet.Annotations {
			p.statefulSet.Annotations[key] = live.Annotations[key] // they describe the template
		}
	}
	if s.vc.Spec.UpdateStrategy.Type == v1alpha1.DelayedRollingUpdate {
		p.rollout = nextStep(s.vc, live, s.pods, s.now)
	}
}

func newStatefulSet(s *snapshot, inherited labels.Set) *appsv1.StatefulSet {
	vc, live := s.vc, s.statefulSet
	set := &appsv1.StatefulSet{
		ObjectMeta: statefulSet.meta(vc),
		Spec: appsv1.StatefulSetSpec{
			Replicas:             new(replicas(vc)),
			Selector:             &metav1.LabelSelector{MatchLabels: s.podLabels},
			ServiceName:          headlessService.name(vc),
			PodManagementPolicy:  appsv1.ParallelPodManagement,
			UpdateStrategy:       appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
			VolumeClaimTemplates: claimTemplates(vc),
			Template:             newTemplate(s),
		},
	}
	if strategy := vc.Spec.UpdateStrategy; strategy.Type == v1alpha1.RollingUpdate {
		set.Spec.UpdateStrategy = appsv1.StatefulSetUpdateStrategy{Type: appsv1.RollingUpdateStatefulSetStrategyType, RollingUpdate: strategy.RollingUpdate}
	}

	// New labels in the template would restart the pods, so it takes them only along with
	// another change. Until then, labelPods puts them on the pods directly.
	template := &set.Spec.Template
	hash := digest.Of(template)
	if live != nil && live.Annotations[annotationTemplateHash] == hash {
		if earlier, err := labels.ConvertSelectorToLabelsMap(live.Annotations[annotationTemplateLabels]); err == nil {
			inherited = earlier
		}
	}
	set.Annotations = map[string]string{annotationTemplateHash: hash, annotationTemplateLabels: inherited.String()}
	inherit(&template.ObjectMeta, inherited, s.podLabels)
	template.Annotations = controller.MarkAnnotations(template.Annotations)
	return set
}

// newTemplate has no labels yet.
func newTemplate(s *snapshot) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: s.vc.Spec.PodAnnotations}, Spec: newPodSpec(s, firstLayout)}
	if s.statefulSet == nil || s.statefulSet.Annotations[annotationTemplateHash] != digest.Of(template) {
		template.Spec = newPodSpec(s, currentLayout)
	}
	return template
}

// mergeStatefulSet keeps the fields that cannot change, and the template annotations of others,
// through which "kubectl rollout restart" works.
func mergeStatefulSet(live, desired *appsv1.StatefulSet) {
	before := live.Spec
	live.Spec = *desired.Spec.DeepCopy()
	template := &live.Spec.Template
	template.Annotations = controller.OverlayAnnotations(before.Template.Annotations, template.Annotations)
	if before.Selector == nil {
		return
	}
	live.Spec.Selector, live.Spec.ServiceName = before.Selector, before.ServiceName
	live.Spec.PodManagementPolicy, live.Spec.RevisionHistoryLimit = before.PodManagementPolicy, before.RevisionHistoryLimit
	live.Spec.VolumeClaimTemplates = before.VolumeClaimTemplates
	template.Labels = merged(template.Labels, before.Selector.MatchLabels) // IBM's selector holds the user's labels
}

func claimTemplates(vc *v1alpha1.VarnishCluster) []corev1.PersistentVolumeClaim {
	var claims []corev1.PersistentVolumeClaim
	for _, claim := range vc.Spec.Varnish.ExtraVolumeClaimTemplates {
		claims = append(claims, corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: claim.Metadata.Name, Labels: claim.Metadata.Labels, Annotations: claim.Metadata.Annotations},
			Spec:       claim.Spec,
		})
	}
	return claims
}

func sameClaims(desired, live []corev1.PersistentVolumeClaim) bool {
	return slices.EqualFunc(desired, live, func(d, l corev1.PersistentVolumeClaim) bool {
		return d.Name == l.Name && equality.Semantic.DeepDerivative(d.Spec, l.Spec)
	})
}

func replicas(vc *v1alpha1.VarnishCluster) int32 { return ptr.Deref(vc.Spec.Replicas, 1) }

func newBudget(s *snapshot) *policyv1.PodDisruptionBudget {
	if s.vc.Spec.PodDisruptionBudget == nil {
		return nil
	}
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: disruptionBudget.meta(s.vc), Spec: *s.vc.Spec.PodDisruptionBudget}
	budget.Spec.Selector = &metav1.LabelSelector{MatchLabels: s.podLabels}
	return budget
}

func mergeBudget(live, desired *policyv1.PodDisruptionBudget) { live.Spec = desired.Spec }
