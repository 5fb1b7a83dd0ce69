package plugin

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

type couchbaseReport struct {
	identity
	Conditions []metav1.Condition     `json:"conditions,omitempty"`
	Classes    []v1alpha1.ClassStatus `json:"classes"`
	// Sizes is what the spec wants of each class.
	Sizes   map[string]int32     `json:"sizes"`
	Pending []membership.Wait    `json:"pending,omitempty"`
	Without *membership.ZoneLoss `json:"withoutZone,omitempty"`
}

func (s *session) explainCouchbase(ctx context.Context, name string, nodes nodeSet) (reports []report, err error) {
	clusters, err := s.readCouchbase(ctx, name, nodes)
	if err != nil || len(clusters) == 0 {
		return nil, err
	}
	var groups []string
	for _, objects := range clusters {
		cluster := objects.Cluster
		r := &couchbaseReport{
			identity: identity{couchbaseKind.name, cluster.Namespace, cluster.Name}, Conditions: cluster.Status.Conditions,
			Classes: objects.Grid(), Sizes: map[string]int32{}, Pending: objects.Pending(),
		}
		for _, class := range cluster.Spec.Servers {
			r.Sizes[class.Name] = class.Size
		}
		if s.lostZone != "" {
			r.Without = new(objects.WithoutZone(s.lostZone))
		}
		reports, groups = append(reports, r), append(groups, groupsOf(r.Classes)...)
	}
	return reports, nodes.checkZone(s.lostZone, groups...)
}

func groupsOf(classes []v1alpha1.ClassStatus) (groups []string) {
	for _, class := range classes {
		for _, group := range class.Groups {
			groups = append(groups, group.Name)
		}
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

func (r *couchbaseReport) print(p *page) {
	p.heading("%s %s", r.Kind, r.path())
	p.facts(conditionRows(r.Conditions)...)

	p.heading("Members (ready/all)")
	groups := groupsOf(r.Classes)
	rows := [][]string{row("CLASS")}
	for _, group := range groups {
		rows[0] = append(rows[0], cmp.Or(group, "(no group)"))
	}
	rows[0] = append(rows[0], "WANTED")
	for _, class := range r.Classes {
		cells := slices.Repeat(row("-"), len(groups))
		for _, group := range class.Groups {
			cells[slices.Index(groups, group.Name)] = fmt.Sprintf("%d/%d", group.Ready, group.Members)
		}
		rows = append(rows, slices.Concat(row(class.Name), cells, row(fmt.Sprint(r.Sizes[class.Name]))))
	}
	p.table(rows...)

	p.heading("Pending")
	rows = [][]string{row("MEMBER", "CLASS", "GROUP", "REASON", "WHY")}
	for _, wait := range r.Pending {
		rows = append(rows, row(wait.Member, wait.Class, cmp.Or(wait.Group, "-"), wait.Reason, "it "+wait.Message))
	}
	if len(r.Pending) == 0 {
		rows = [][]string{row("No member is waiting for anything.")}
	}
	p.table(rows...)

	if loss := r.Without; loss != nil {
		p.heading("Without %s", loss.Zone)
		rows = [][]string{row("Members down", cmp.Or(some(loss.Members), "none")), row("Quorum", quorum(loss))}
		for _, problem := range loss.Problems {
			rows = append(rows, row(problem.Reason, problem.Message))
		}
		if len(loss.Problems) == 0 {
			rows = append(rows, row("Outcome", describeLoss(loss)))
		}
		p.facts(rows...)
	}
}

func quorum(loss *membership.ZoneLoss) string {
	state := "holds"
	switch {
	case loss.Voters == 0:
		return "-"
	case 2*loss.Survivors <= loss.Voters:
		state = "lost"
	}
	return fmt.Sprintf("%s, with %d of %d", state, loss.Survivors, loss.Voters)
}

// describeLoss is a loss's most severe consequence.
func describeLoss(loss *membership.ZoneLoss) string {
	switch {
	case len(loss.Problems) > 0:
		return loss.Problems[0].Message
	case len(loss.Members) == 0:
		return "not affected"
	case loss.Assumed:
		return "a majority would remain, but Couchbase has not been read yet"
	}
	return "Couchbase fails the zone over by itself"
}
