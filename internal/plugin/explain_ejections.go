package plugin

import (
	"cmp"
	"slices"

	"github.com/zonewise/zonewise/internal/varnish/outlier"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// ejections are the ready pods that Varnish pods have stopped sending to.
type ejections struct {
	Ejected []ejection `json:"ejected,omitempty"`
	// EjectedUnnamed is the most that one Varnish pod has ejected beyond those that it names.
	EjectedUnnamed int `json:"ejectedUnnamed,omitempty"`
}

type ejection struct {
	Pod    string         `json:"pod"`
	Reason outlier.Reason `json:"reason"`
	By     []string       `json:"by"`
}

func (v varnishState) ejections() (all ejections) {
	by := map[outlier.Listed][]string{}
	for _, pod := range v.pods {
		list := outlier.ParseList(pod.Annotations[v1alpha1.AnnotationEjected])
		for _, listed := range list.Pods {
			by[listed] = append(by[listed], pod.Name)
		}
		all.EjectedUnnamed = max(all.EjectedUnnamed, list.More)
	}
	for listed, names := range by {
		slices.Sort(names)
		all.Ejected = append(all.Ejected, ejection{listed.Pod, listed.Reason, names})
	}
	slices.SortFunc(all.Ejected, func(a, b ejection) int { return cmp.Or(cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Reason, b.Reason)) })
	return all
}

func (all ejections) printEjected(p *page) {
	if len(all.Ejected) == 0 {
		return
	}
	why := map[outlier.Reason]string{outlier.Unreachable: "it cannot be reached", outlier.Failing: "it keeps failing"}
	var rows [][]string
	for _, e := range all.Ejected {
		rows = append(rows, row(e.Pod, cmp.Or(why[e.Reason], string(e.Reason)), some(e.By)))
	}
	p.heading("Ready pods that are ejected, which the predictions above still count")
	p.shortTable(row("POD", "WHY", "EJECTED BY"), rows)
	if all.EjectedUnnamed > 0 {
		p.line("A Varnish pod has ejected %d more than it names.", all.EjectedUnnamed)
	}
}
