package sizing

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"
	"k8s.io/utils/ptr"
)

// Annotations on a served VPA.
const (
	// MarkerKey and MarkerValue are vpa_butler's, so that either tool can take over from the other.
	MarkerKey   = "managedBy"
	MarkerValue = "vpa_butler"
)

// AllContainers names the policy of every container that has none of its own.
const AllContainers = vpav1.DefaultContainerResourcePolicy

// Autoscaler is what matters in a VerticalPodAutoscaler, served or custom.
type Autoscaler struct {
	Name string
	// Serves is the workload that a served VPA belongs to. It is nil for a custom VPA.
	Serves *Ref
	Policy Policy
	// The rest is kept for served VPAs only.
	Created  int64
	Deleting bool
	Owners   []metav1.OwnerReference
	// Unsupported is the recommender's warning about the VPA, if it has one.
	Unsupported string
}

// Policy is the part of a served VPA that we own.
type Policy struct {
	Target      autoscalingv1.CrossVersionObjectReference
	Mode        vpav1.UpdateMode
	MinReplicas int32
	Containers  []ContainerPolicy
	// Extras is true if a VPA has fields that we never set and that a write would remove.
	Extras bool
}

// ContainerPolicy is one entry of containerPolicies.
type ContainerPolicy struct {
	Name      string
	Mode      vpav1.ContainerScalingMode
	Resources ResourceSet
	Values    vpav1.ContainerControlledValues
	Min, Max  Amounts
}

// FromVPA extracts an Autoscaler.
func FromVPA(vpa *vpav1.VerticalPodAutoscaler) Autoscaler {
	a := Autoscaler{Name: vpa.Name, Policy: policyOf(vpa)}
	if vpa.Annotations[MarkerKey] != MarkerValue {
		return a
	}
	a.Created, a.Deleting, a.Owners = vpa.CreationTimestamp.Unix(), vpa.DeletionTimestamp != nil, vpa.OwnerReferences
	a.Serves = new(a.Target().Workload())
	for _, owner := range vpa.OwnerReferences {
		// Name and owner agreeing outweigh a target that someone has edited.
		if ref := (Ref{owner.Kind, owner.Name}); slices.Contains(WorkloadKinds, ref.Kind) && ServedName(ref, 0) == vpa.Name {
			a.Serves = &ref
		}
	}
	for _, condition := range vpa.Status.Conditions {
		if condition.Type == vpav1.ConfigUnsupported && condition.Status == corev1.ConditionTrue {
			a.Unsupported = fmt.Sprintf("%.500s", "VPA "+vpa.Name+" gets no recommendation: "+condition.Message)
		}
	}
	return a
}

// Target returns what the VPA targets.
func (a *Autoscaler) Target() Ref { return Ref{a.Policy.Target.Kind, a.Policy.Target.Name} }

// Subject returns what a VPA is filed under: the workload of a served one, the target of a custom one.
func (a *Autoscaler) Subject() Ref { return ptr.Deref(a.Serves, a.Target()) }

func policyOf(vpa *vpav1.VerticalPodAutoscaler) Policy {
	update := ptr.Deref(vpa.Spec.UpdatePolicy, vpav1.PodUpdatePolicy{})
	p := Policy{
		Target:      ptr.Deref(vpa.Spec.TargetRef, autoscalingv1.CrossVersionObjectReference{}),
		Mode:        ptr.Deref(update.UpdateMode, ""),
		MinReplicas: ptr.Deref(update.MinReplicas, 0),
		Extras:      len(update.EvictionRequirements) > 0,
	}
	for _, entry := range ptr.Deref(vpa.Spec.ResourcePolicy, vpav1.PodResourcePolicy{}).ContainerPolicies {
		c := ContainerPolicy{
			Name:   entry.ContainerName,
			Mode:   ptr.Deref(entry.Mode, ""),
			Values: ptr.Deref(entry.ControlledValues, ""),
			Min:    AmountsOf(entry.MinAllowed),
			Max:    AmountsOf(entry.MaxAllowed),
		}
		for _, name := range ptr.Deref(entry.ControlledResources, ResourceSet{true, true}.Names()) {
			c.Resources.add(name)
		}
		tunesOOM := entry.OOMBumpUpRatio != nil || entry.OOMMinBumpUp != nil
		tunesAggregation := entry.MemoryAggregationIntervalSeconds != nil || entry.MemoryAggregationIntervalCount != nil
		if entry.StartupBoost != nil || tunesOOM || tunesAggregation {
			p.Extras = true
		}
		p.Containers = append(p.Containers, c)
	}
	return p
}

// For returns the entry that applies to a container. A named entry replaces AllContainers whole.
func (p Policy) For(container string) ContainerPolicy {
	for _, name := range []string{container, AllContainers} {
		if i := slices.IndexFunc(p.Containers, func(c ContainerPolicy) bool { return c.Name == name }); i >= 0 {
			return p.Containers[i]
		}
	}
	return ContainerPolicy{}
}

// Differs names the first part in which two policies differ, or returns "".
func (p Policy) Differs(other Policy) string {
	switch {
	case p.Target != other.Target:
		return "target"
	case p.Mode != other.Mode || p.MinReplicas != other.MinReplicas:
		return "update policy"
	case !slices.Equal(p.Containers, other.Containers):
		return "container policies"
	case p.Extras != other.Extras:
		return "added fields"
	}
	return ""
}

// Caps describes the caps in one line.
func (p Policy) Caps() string {
	var caps []string
	for _, c := range p.Containers {
		if c.Max != (Amounts{}) {
			caps = append(caps, c.Name+": "+c.Max.String())
		}
	}
	return strings.Join(caps, "; ")
}

func (p Policy) spec() vpav1.VerticalPodAutoscalerSpec {
	spec := vpav1.VerticalPodAutoscalerSpec{
		TargetRef:      &p.Target,
		UpdatePolicy:   &vpav1.PodUpdatePolicy{UpdateMode: &p.Mode, MinReplicas: unlessZero(p.MinReplicas)},
		ResourcePolicy: &vpav1.PodResourcePolicy{},
	}
	for _, c := range p.Containers {
		spec.ResourcePolicy.ContainerPolicies = append(spec.ResourcePolicy.ContainerPolicies, vpav1.ContainerResourcePolicy{
			ContainerName:       c.Name,
			Mode:                unlessZero(c.Mode),
			ControlledResources: new(c.Resources.Names()),
			ControlledValues:    unlessZero(c.Values),
			MinAllowed:          c.Min.List(),
			MaxAllowed:          c.Max.List(),
		})
	}
	return spec
}

func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

// ServedName returns the name for a workload's new VPA. Attempt counts the names found taken.
// Every name ends in the kind, or vpa_butler would delete the VPA after a move back.
func ServedName(workload Ref, attempt int) string {
	// The recommender names a checkpoint <VPA>-<container>, and that must be a valid name too.
	const maxLength = validation.DNS1123SubdomainMaxLength - 1 - validation.DNS1123LabelMaxLength
	suffix := kindSuffix(workload)
	if attempt == 0 && len(workload.Name)+len(suffix) <= maxLength {
		return workload.Name + suffix
	}
	digest := sha256.Sum256(fmt.Append(nil, workload.Name, "/", attempt))
	suffix = fmt.Sprintf("-%x%s", digest[:5], suffix)
	return strings.TrimRight(workload.Name[:min(len(workload.Name), maxLength-len(suffix))], "-.") + suffix
}

func kindSuffix(workload Ref) string { return "-" + strings.ToLower(workload.Kind) }
