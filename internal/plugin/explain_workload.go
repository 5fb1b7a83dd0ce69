package plugin

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	vpav1 "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/apis/autoscaling.k8s.io/v1"

	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
)

const noVPACRD = "the VerticalPodAutoscaler CRD is not installed"

type workloadReport struct {
	identity
	// Unserved says why the workload has no served VPA. If it is set, nothing below is.
	Unserved string `json:"unserved,omitempty"`
	VPA      string `json:"vpa,omitempty"`
	// Pending says why the VPA in the cluster is not yet the one described here.
	Pending string                          `json:"pending,omitempty"`
	Target  sizing.Ref                      `json:"target,omitzero"`
	Values  vpav1.ContainerControlledValues `json:"controlledValues,omitempty"`
	Percent int64                           `json:"capacityPercent,omitempty"`
	caps
	Excluded   []string     `json:"excludedContainers,omitempty"`
	PassedOver []passedOver `json:"otherNodes,omitempty"`
	Notes      []string     `json:"notes,omitempty"`
	Without    *lostCaps    `json:"withoutZone,omitempty"`
}

// caps is the part of a plan that depends on the nodes.
type caps struct {
	Mode       vpav1.UpdateMode  `json:"mode,omitempty"`
	ModeReason string            `json:"modeReason,omitempty"`
	Budgets    []budget          `json:"budgets,omitempty"`
	Warnings   []outcome.Outcome `json:"warnings,omitempty"`
}

type lostCaps struct {
	Zone string `json:"zone"`
	caps
}

type budget struct {
	Resource    corev1.ResourceName `json:"resource"`
	Node        string              `json:"node,omitempty"`
	Allocatable amount              `json:"allocatable"`
	NotScaled   amount              `json:"notScaled"`
	Containers  []containerCap      `json:"containers"`
}

type containerCap struct {
	Name  string       `json:"name"`
	Share float64      `json:"sharePercent"`
	Min   amount       `json:"minAllowed"`
	Max   amount       `json:"maxAllowed"`
	SetBy sizing.Bound `json:"setBy,omitempty"`
}

// amount is exact in JSON and rounded in text.
type amount struct {
	resource sizing.Resource
	value    int64
}

func (a amount) String() string { return a.resource.Format(a.value) }

func (a amount) MarshalJSON() ([]byte, error) { return a.resource.Quantity(a.value).MarshalJSON() }

type passedOver struct {
	Reason string   `json:"reason"`
	Nodes  []string `json:"nodes"`
}

func capsOf(plan *sizing.Plan) caps {
	c := caps{Mode: plan.Policy.Mode, ModeReason: plan.Settings.ModeReason, Warnings: plan.Warnings}
	for _, b := range plan.Budgets {
		r := b.Resource
		next := budget{Resource: r.Name(), Node: b.Node.Name, Allocatable: amount{r, b.Node.Allocatable[r]}, NotScaled: amount{r, b.Fixed}}
		for _, one := range b.Caps {
			next.Containers = append(next.Containers, containerCap{one.Container, one.Share, amount{r, one.Min}, amount{r, one.Max}, one.By})
		}
		if len(next.Containers) > 0 {
			c.Budgets = append(c.Budgets, next)
		}
	}
	return c
}

func (s *session) explainWorkloads(ctx context.Context, kind, name string, nodes nodeSet) (reports []report, err error) {
	if err := nodes.checkZone(s.lostZone); err != nil {
		return nil, err
	}
	survey, err := snapshot.NewSurvey(ctx, s.api, s.namespace, name)
	if err != nil {
		return nil, err
	}
	sorted := nodes.sorted()
	var afterLoss []*sizing.Input
	if s.lostZone != "" {
		afterLoss = survey.Inputs(nodes.afterLosing(s.lostZone).sorted())
	}
	for i, in := range survey.Inputs(sorted) {
		if in.Workload.Kind != kind {
			continue
		}
		plan := sizing.Decide(in)
		r := &workloadReport{identity: identity{kind, in.NamespaceName, in.Workload.Name}, Unserved: plan.Unserved}
		reports = append(reports, r)
		if !survey.Installed {
			r.Unserved = noVPACRD
		}
		if r.Unserved != "" {
			continue
		}
		r.VPA, r.Pending, r.Target, r.caps, r.Notes = plan.Name, plan.Change(), in.Workload.Target(), capsOf(&plan), plan.Notes
		r.Values, r.Percent, r.Excluded = plan.Settings.Values, plan.Settings.Percent, plan.Settings.Excluded
		if len(r.Budgets) > 0 && name != "" { // for a whole kind, this would be every node for every workload
			r.PassedOver = otherNodes(&plan, in.Pool, sorted)
		}
		if afterLoss != nil {
			r.Without = &lostCaps{s.lostZone, capsOf(new(sizing.Decide(afterLoss[i])))}
		}
	}
	return reports, nil
}

// otherNodes groups the nodes that set no cap by cause, the most common first.
func otherNodes(plan *sizing.Plan, pool *sizing.Pool, nodes []*corev1.Node) (groups []passedOver) {
	byReason := map[string][]string{}
	for _, node := range nodes {
		if why := plan.WhyNot(pool, node); why != "" {
			byReason[why] = append(byReason[why], node.Name)
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(byReason)) {
		groups = append(groups, passedOver{reason, byReason[reason]})
	}
	slices.SortStableFunc(groups, func(a, b passedOver) int { return cmp.Compare(len(b.Nodes), len(a.Nodes)) })
	return groups
}

func (r *workloadReport) print(p *page) {
	p.heading("%s %s", r.Kind, r.path())
	if r.Unserved != "" {
		p.line("No VPA is served, because %s.", r.Unserved)
		return
	}
	state := "up to date"
	if r.Pending != "" {
		state = "not yet as shown here: " + r.Pending + ". If that lasts, see the workload's Events."
	}
	rows := [][]string{row("VPA", r.VPA+", "+state), row("Target", r.Target.String()), row("Mode", string(r.Mode)+", "+r.ModeReason), row("Values", string(r.Values))}
	if len(r.Excluded) > 0 {
		rows = append(rows, row("Excluded", some(r.Excluded)))
	}
	for _, note := range r.Notes {
		rows = append(rows, row("Note", note))
	}
	p.facts(rows...)
	if len(r.Warnings) > 0 {
		p.heading("Warnings")
		printWarnings(p, r.Warnings)
	}

	if len(r.Budgets) > 0 {
		r.printArithmetic(p)
		p.heading("Caps")
		rows = [][]string{row("RESOURCE", "CONTAINER", "SHARE", "MIN", "CAP", "SET BY")}
		for _, b := range r.Budgets {
			for _, c := range b.Containers {
				share := "-"
				if b.Node != "" {
					share = percent(c.Share / float64(r.Percent))
				}
				rows = append(rows, row(string(b.Resource), c.Name, share, c.Min.String(), c.cap(), string(c.SetBy)))
			}
		}
		p.table(rows...)
	}
	if len(r.PassedOver) > 0 {
		p.heading("Other nodes")
		rows = nil
		for _, group := range r.PassedOver {
			rows = append(rows, row(fmt.Sprint(len(group.Nodes)), "it "+group.Reason, some(group.Nodes)))
		}
		p.shortTable(row("COUNT", "WHY NOT", "NODES"), rows)
	}
	if r.Without != nil {
		r.printLoss(p)
	}
}

func (c containerCap) cap() string {
	if c.Max.value == 0 {
		return "none"
	}
	return c.Max.String()
}

func printWarnings(p *page, warnings []outcome.Outcome) {
	var rows [][]string
	for _, warning := range warnings {
		rows = append(rows, row(warning.Reason, warning.Message))
	}
	p.facts(rows...)
}

func (r *workloadReport) printArithmetic(p *page) {
	if r.Budgets[0].Node == "" {
		return
	}
	if r.Kind == sizing.KindDaemonSet {
		p.heading("The pod must fit all its nodes, so the smallest sets each cap")
	} else {
		p.heading("The pod must fit one of its nodes, so the one with the most memory sets the caps")
	}
	rows := [][]string{row("RESOURCE", "NODE", "ALLOCATABLE", fmt.Sprintf("× %d%%", r.Percent), "- NOT SCALED", "= TO SHARE")}
	for _, b := range r.Budgets {
		usable := amount{b.Allocatable.resource, b.Allocatable.value * r.Percent / 100}
		left := amount{usable.resource, max(0, usable.value-b.NotScaled.value)}
		rows = append(rows, row(string(b.Resource), b.Node, b.Allocatable.String(), usable.String(), b.NotScaled.String(), left.String()))
	}
	p.table(rows...)
}

func (r *workloadReport) printLoss(p *page) {
	p.heading("Without %s", r.Without.Zone)
	rows := [][]string{row("RESOURCE", "CONTAINER", "CAP", "NODE")}
	for i, before := range r.Budgets {
		after := r.Without.Budgets[i]
		for j, c := range before.Containers {
			rows = append(rows, row(string(before.Resource), c.Name, change(c.cap(), after.Containers[j].cap()),
				change(cmp.Or(before.Node, "none"), cmp.Or(after.Node, "none"))))
		}
	}
	if len(r.Budgets) == 0 {
		rows = [][]string{row("Nothing is scaled, so nothing changes.")}
	}
	p.table(rows...)
	if added := newWarnings(r.Warnings, r.Without.Warnings); len(added) > 0 {
		p.gap()
		printWarnings(p, added)
	}
}

func newWarnings(before, after []outcome.Outcome) []outcome.Outcome {
	return slices.DeleteFunc(slices.Clone(after), func(warning outcome.Outcome) bool { return slices.Contains(before, warning) })
}
