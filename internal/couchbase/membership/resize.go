package membership

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

// InitialSize returns the size that a claim's template had in its member's revision.
func (o Objects) InitialSize(m *v1alpha1.Member, volume string) resource.Quantity {
	claim, class := o.Claims[m.Claim(volume)], o.ClassOf(m)
	if claim != nil {
		if size, err := resource.ParseQuantity(claim.Annotations[v1alpha1.AnnotationInitialSize]); err == nil {
			return size
		}
		if Revision(o.Cluster, class) != m.Revision {
			return *claim.Spec.Resources.Requests.Storage()
		}
	}
	return sizeOf(ClaimTemplates(o.Cluster, class)[volume])
}

func sizeOf(template v1alpha1.ClaimTemplate) resource.Quantity {
	return template.Spec.Resources.Requests[corev1.ResourceStorage]
}

// Undersized returns the member's claims that ask for less than their templates, with the size that each should have.
func (o Objects) Undersized(m *v1alpha1.Member) map[*corev1.PersistentVolumeClaim]resource.Quantity {
	sizes := map[*corev1.PersistentVolumeClaim]resource.Quantity{}
	for volume, template := range ClaimTemplates(o.Cluster, o.Cluster.Class(m.Class)) {
		if claim := o.Claims[m.Claim(volume)]; claim != nil && claim.Spec.Resources.Requests.Storage().Cmp(sizeOf(template)) < 0 {
			sizes[claim] = sizeOf(template)
		}
	}
	return sizes
}

// resizedRevision returns the revision of the member's class if larger claims are all that the
// member lacks, and they can grow. Revisions digest the sizes, so the earlier ones are put back to compare.
func (d *decision) resizedRevision(m *v1alpha1.Member) string {
	class := d.Cluster.Class(m.Class)
	if class == nil || m.Revision == d.revisions[m.Class] {
		return ""
	}
	for claim := range d.Undersized(m) {
		if claim.Status.Phase != corev1.ClaimBound || !d.Expandable[ptr.Deref(claim.Spec.StorageClassName, "")] {
			return ""
		}
	}
	templates := ClaimTemplates(d.Cluster, class)
	for volume, template := range templates {
		if initial := d.InitialSize(m, volume); initial.Cmp(sizeOf(template)) < 0 {
			template.Spec = *template.Spec.DeepCopy()
			template.Spec.Resources.Requests[corev1.ResourceStorage] = initial
			templates[volume] = template
		}
	}
	if revisionWith(d.Cluster, class, templates) != m.Revision {
		return ""
	}
	return d.revisions[m.Class]
}

// resizeState says which of a member's volumes has yet to reach its new size.
func (o Objects) resizeState(m *v1alpha1.Member) *outcome.Outcome {
	if m.ResizedRevision == "" {
		return nil
	}
	templates := ClaimTemplates(o.Cluster, o.Cluster.Class(m.Class))
	for _, volume := range m.Volumes {
		claim, size := o.Claims[m.Claim(volume)], sizeOf(templates[volume])
		if claim == nil || claim.Status.Capacity.Storage().Cmp(size) >= 0 {
			continue
		}
		var hint string
		for _, condition := range claim.Status.Conditions {
			if condition.Type == corev1.PersistentVolumeClaimFileSystemResizePending {
				hint = ", which some drivers finish only when the pod restarts"
			}
		}
		return newOutcome(ReasonResizing, "waits for its %s volume to grow to %s%s", volume, &size, hint)
	}
	return nil
}
