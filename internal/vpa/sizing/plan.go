package sizing

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/internal/outcome"
)

// Input is a snapshot of all that one workload's VPA depends on.
type Input struct {
	Defaults Defaults
	// Modes are the update modes that the installed CRD accepts.
	Modes         []vpav1.UpdateMode
	NamespaceName string
	// Workload, Namespace and VarnishCluster are nil if they were not found.
	Workload       *Workload
	Namespace      *Metadata
	VarnishCluster *Metadata
	Pool           *Pool
	Limits         Limits
	// HPAs and Custom target one of the workload's Aliases.
	HPAs   []HPA
	Custom []*Autoscaler
	// Served are the VPAs that serve the workload now. There should be one at most.
	Served []*Autoscaler
	// Taken reports whether the namespace has a VPA of that name.
	Taken func(name string) bool
}

// Plan is what should become of a workload's VPAs, and why.
type Plan struct {
	// Unserved says why no VPA is to be written. If it is set, only Remove is too.
	Unserved string
	// Remove are the served VPAs that must go.
	Remove []*Autoscaler

	Name   string
	Policy Policy
	Owners []metav1.OwnerReference
	// Live is the VPA to update, or nil if it must be created.
	Live *Autoscaler

	Settings Settings
	Budgets  [len(Resources)]Budget
	// Notes explain choices that need no fixing.
	Notes    []string
	Warnings []outcome.Outcome
}

// Decide plans a workload's VPA.
func Decide(in *Input) Plan {
	w := in.Workload
	switch {
	case w == nil:
		return Plan{Unserved: "the workload is gone", Remove: in.Served}
	case len(in.Custom) > 0:
		custom := slices.MinFunc(in.Custom, func(a, b *Autoscaler) int { return cmp.Compare(a.Name, b.Name) })
		return Plan{Unserved: fmt.Sprintf("the custom VPA %s targets %s", custom.Name, custom.Target()), Remove: in.Served}
	case w.Deleting:
		return Plan{Unserved: "the workload is being deleted"}
	case in.Namespace == nil || in.Namespace.Deleting:
		return Plan{Unserved: "the namespace is not active"}
	case w.VarnishCluster != "" && in.VarnishCluster == nil:
		return Plan{Unserved: fmt.Sprintf("its owner %s was not found", w.Target())}
	}

	var p Plan
	if p.Settings, p.Warnings = resolve(in); p.Settings.DisabledBy != "" {
		return Plan{Unserved: fmt.Sprintf("%s opts out with %s", p.Settings.DisabledBy, AnnotationEnabled), Remove: in.Served}
	}
	p.identify(in)
	var last Policy
	if p.Live != nil {
		last = p.Live.Policy
	}
	p.size(in, last)

	target := w.Target()
	p.Policy = Policy{
		Target:     autoscalingv1.CrossVersionObjectReference{APIVersion: target.APIVersion(), Kind: target.Kind, Name: target.Name},
		Mode:       p.Settings.Mode,
		Containers: p.containerPolicies(w, last),
	}
	if w.Single && changesRunningPods(p.Policy.Mode) {
		p.Policy.MinReplicas = 1 // by default, the updater leaves a lone pod alone
	}
	if p.Live != nil && p.Live.Unsupported != "" && last.Target == p.Policy.Target {
		p.Warnings = append(p.Warnings, outcome.New(ReasonConfigUnsupported,
			"%s. If the workload has a scalable owner, give that owner a custom VPA; to do without, set %s to \"false\".",
			strings.TrimSuffix(p.Live.Unsupported, "."), AnnotationEnabled))
	}
	return p
}

// Change says why the VPA must be written, or returns "" if it is as planned.
func (p *Plan) Change() string {
	switch {
	case p.Unserved != "":
		return ""
	case p.Live == nil:
		return "it is missing"
	case len(p.Owners) != len(p.Live.Owners) || p.Owners[len(p.Owners)-1].UID != p.Live.Owners[len(p.Owners)-1].UID:
		return "it differs in its owner"
	}
	if part := p.Policy.Differs(p.Live.Policy); part != "" {
		return "it differs in its " + part
	}
	return ""
}

// VPA returns the planned VPA as it is created.
func (p *Plan) VPA() *vpav1.VerticalPodAutoscaler {
	return &vpav1.VerticalPodAutoscaler{
		ObjectMeta: metav1.ObjectMeta{Name: p.Name, Annotations: map[string]string{MarkerKey: MarkerValue}, OwnerReferences: p.Owners},
		Spec:       p.Policy.spec(),
	}
}

// identify picks the VPA's name and owners. A VPA that exists keeps its name, whatever that
// is, because the recommender files its history by name.
func (p *Plan) identify(in *Input) {
	w := in.Workload
	if len(in.Served) > 0 {
		unsuffixed := func(a *Autoscaler) int {
			if strings.HasSuffix(a.Name, kindSuffix(w.Ref)) {
				return 0
			}
			return 1
		}
		ranked := slices.SortedFunc(slices.Values(in.Served), func(a, b *Autoscaler) int {
			return cmp.Or(cmp.Compare(unsuffixed(a), unsuffixed(b)), cmp.Compare(a.Created, b.Created), cmp.Compare(a.Name, b.Name))
		})
		p.Live, p.Remove = ranked[0], ranked[1:]
		p.Name, p.Owners = p.Live.Name, p.Live.Owners
	}
	for attempt := 0; p.Name == ""; attempt++ {
		if name := ServedName(w.Ref, attempt); !in.Taken(name) {
			p.Name = name
		}
	}
	if !slices.ContainsFunc(p.Owners, func(owner metav1.OwnerReference) bool { return owner.UID == w.UID }) {
		p.Owners = slices.DeleteFunc(slices.Clone(p.Owners), func(owner metav1.OwnerReference) bool { return Ref{owner.Kind, owner.Name} == w.Ref })
		p.Owners = append(p.Owners, metav1.OwnerReference{APIVersion: w.APIVersion(), Kind: w.Kind, Name: w.Name, UID: w.UID})
	}
}

// size works out the budgets.
func (p *Plan) size(in *Input, last Policy) {
	var need, want Amounts
	for _, r := range Resources {
		p.Budgets[r] = newBudget(r, in, &p.Settings)
		need[r], want[r] = p.Budgets[r].Least, p.Budgets[r].atMinimum()
		for _, c := range in.Workload.Pod.Containers {
			if hpa := in.hpaOn(c.Name, r); hpa != "" {
				p.Notes = append(p.Notes, fmt.Sprintf("The %s of container %s is left alone, because HPA %s scales on it.", r, c.Name, hpa))
			}
		}
	}
	if len(p.Budgets[CPU].Caps)+len(p.Budgets[Memory].Caps) == 0 {
		p.Settings.turnOff("nothing is left to scale")
		return
	}

	nodes, viable := in.Pool.pick(need, want)
	capped := true
	for _, r := range Resources {
		if b := &p.Budgets[r]; viable {
			b.fit(nodes[r], p.Settings.Percent)
			p.Warnings = append(p.Warnings, b.conflict()...)
		} else {
			capped = b.keep(last) && capped
		}
	}
	if viable {
		return
	}
	cause, effect := "No node matches the pod's node name, selector, affinity and tolerations", "The VPA keeps its last caps"
	if len(in.Pool.sizes) > 0 {
		cause = "Every node that the pod may run on is too small for the part of it that VPA does not scale"
	}
	if !capped {
		effect = "The update mode is Off"
		p.Settings.turnOff("held until a node is viable")
	}
	p.Warnings = append(p.Warnings, outcome.New(ReasonNoViableNode, "%s. %s until there is one.", cause, effect))
}

// hpaOn returns the name of an HPA that scales on a container's resource, or "".
func (in *Input) hpaOn(container string, r Resource) (name string) {
	for _, hpa := range in.HPAs {
		if hpa.scalesOn(container, r) && (name == "" || hpa.Name < name) {
			name = hpa.Name
		}
	}
	return name
}

// containerPolicies lists the containers that differ from the rest, then AllContainers, then
// those that are excluded. That order matters: the first entry's mode is the user's to set, as
// under vpa_butler, and is copied to the others.
func (p *Plan) containerPolicies(w *Workload, last Policy) []ContainerPolicy {
	base := ContainerPolicy{Values: p.Settings.Values}
	if len(last.Containers) > 0 {
		base.Mode = last.Containers[0].Mode
	}
	if base.Mode == vpav1.ContainerScalingModeOff {
		base.Values = vpav1.ContainerControlledValuesRequestsOnly // VPA refuses the other next to Off
		p.Notes = append(p.Notes, "No container is scaled, because someone set mode Off in the VPA's first container policy.")
	}

	// The most common policy becomes AllContainers, and the main container's only if it is alone.
	common, counts := base, map[ContainerPolicy]int{}
	var named []ContainerPolicy
	for _, container := range w.Pod.Containers {
		if slices.Contains(p.Settings.Excluded, container.Name) {
			continue
		}
		entry := base
		for _, r := range Resources {
			if c := p.Budgets[r].Cap(container.Name); c != nil {
				entry.Resources[r], entry.Min[r], entry.Max[r] = true, c.Min, c.Max
			}
		}
		if container.Name != p.Settings.Main {
			counts[entry]++
		}
		if len(named) == 0 || counts[entry] > counts[common] {
			common = entry
		}
		entry.Name = container.Name
		named = append(named, entry)
	}
	entries := slices.DeleteFunc(named, func(entry ContainerPolicy) bool {
		entry.Name = ""
		return entry == common
	})
	common.Name = AllContainers
	entries = append(entries, common)
	for _, name := range p.Settings.Excluded {
		entries = append(entries, ContainerPolicy{Name: name, Mode: vpav1.ContainerScalingModeOff})
	}
	return entries
}
