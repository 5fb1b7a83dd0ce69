package plugin

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	"github.com/zonewise/zonewise/pkg/weights"
)

// zoneLoss is what losing a zone would do to the whole cluster. Each list has the worst first.
type zoneLoss struct {
	Zone      string          `json:"zone"`
	Varnish   []varnishLoss   `json:"varnishClusters"`
	Couchbase []couchbaseLoss `json:"couchbaseClusters"`
	// Caps has those of the Served workloads that the loss concerns.
	Served int       `json:"servedWorkloads"`
	Caps   []capLoss `json:"workloads"`
}

type varnishLoss struct {
	identity
	Before traffic `json:"before"`
	After  traffic `json:"after"`
}

// surge is the factor by which the load on the hottest backend grows.
func (l varnishLoss) surge() float64 {
	switch {
	case l.Before.outage() != "":
		return 0
	case l.After.outage() != "":
		return math.Inf(1)
	}
	return l.After.peak() / l.Before.peak()
}

func varnishLosses(zone string, clusters []varnishState) []varnishLoss {
	losses := []varnishLoss{}
	for _, vc := range clusters {
		losses = append(losses, varnishLoss{identity{varnishKind.name, vc.Namespace, vc.Name}, vc.predict(vc.topology()), vc.predict(vc.topology().Without(zone))})
	}
	slices.SortStableFunc(losses, func(a, b varnishLoss) int { return cmp.Compare(b.surge(), a.surge()) })
	return losses
}

type couchbaseLoss struct {
	identity
	membership.ZoneLoss
}

func couchbaseLosses(zone string, clusters []membership.Objects) []couchbaseLoss {
	losses := []couchbaseLoss{}
	for _, objects := range clusters {
		losses = append(losses, couchbaseLoss{identity{couchbaseKind.name, objects.Cluster.Namespace, objects.Cluster.Name}, objects.WithoutZone(zone)})
	}
	slices.SortStableFunc(losses, func(a, b couchbaseLoss) int {
		return cmp.Or(cmp.Compare(b.LostVBuckets, a.LostVBuckets), cmp.Compare(len(b.Problems), len(a.Problems)), cmp.Compare(len(b.Members), len(a.Members)))
	})
	return losses
}

// capLoss compares the sums of a pod's caps.
type capLoss struct {
	identity
	Before sizing.Amounts `json:"before"`
	After  sizing.Amounts `json:"after"`
	// Stranded is true if no node would be left for the pod.
	Stranded bool `json:"stranded,omitempty"`
}

func (l capLoss) remaining() float64 {
	if l.Stranded {
		return -1
	}
	return float64(l.After[sizing.Memory]+1) / float64(l.Before[sizing.Memory]+1)
}

func capLosses(zone string, survey *snapshot.Survey, nodes nodeSet) (served int, losses []capLoss) {
	losses = []capLoss{}
	if !survey.Installed {
		return 0, losses
	}
	sum := func(plan *sizing.Plan) (caps sizing.Amounts) {
		for r, b := range plan.Budgets {
			for _, c := range b.Caps {
				caps[r] += c.Max
			}
		}
		return caps
	}
	afterLoss := survey.Inputs(nodes.afterLosing(zone).sorted())
	for i, in := range survey.Inputs(nodes.sorted()) {
		before, after := sizing.Decide(in), sizing.Decide(afterLoss[i])
		if before.Unserved != "" {
			continue
		}
		served++
		loss := capLoss{
			identity: identity{in.Workload.Kind, in.NamespaceName, in.Workload.Name}, Before: sum(&before), After: sum(&after),
			Stranded: before.Budgets[sizing.Memory].Node.Name != "" && after.Budgets[sizing.Memory].Node.Name == "",
		}
		if loss.Stranded || loss.Before != loss.After {
			losses = append(losses, loss)
		}
	}
	slices.SortStableFunc(losses, func(a, b capLoss) int { return cmp.Compare(a.remaining(), b.remaining()) })
	return served, losses
}

func (l *zoneLoss) print(p *page) {
	var rows [][]string
	for _, vc := range l.Varnish {
		crossZone, hottest := "-", "OUTAGE: "+vc.After.outage()
		if vc.Before.outage() != "" {
			hottest = "down already: " + vc.Before.outage()
		} else if vc.After.outage() == "" {
			crossZone, hottest = change(percent(vc.Before.CrossZone), percent(vc.After.CrossZone)), fmt.Sprintf("%.2f× today's load", vc.surge())
		}
		rows = append(rows, row(vc.path(), change(fmt.Sprint(weights.Total(vc.Before.Varnishes)), fmt.Sprint(weights.Total(vc.After.Varnishes))),
			change(fmt.Sprint(weights.Total(vc.Before.Backends)), fmt.Sprint(weights.Total(vc.After.Backends))), crossZone, hottest))
	}
	if len(rows) > 0 {
		p.heading("Traffic without %s, before any pod is replaced", l.Zone)
		p.shortTable(row("VARNISHCLUSTER", "PODS", "BACKENDS", "CROSS-ZONE", "HOTTEST BACKEND"), rows)
	}

	rows = nil
	for _, cluster := range l.Couchbase {
		rows = append(rows, row(cluster.path(), fmt.Sprint(len(cluster.Members)), quorum(&cluster.ZoneLoss), describeLoss(&cluster.ZoneLoss)))
	}
	if len(rows) > 0 {
		p.heading("Couchbase without %s", l.Zone)
		p.shortTable(row("COUCHBASECLUSTER", "DOWN", "QUORUM", "OUTCOME"), rows)
	}

	rows = nil
	for _, w := range l.Caps {
		cells := row(w.Kind + " " + w.path())
		for _, r := range sizing.Resources {
			cell := "not scaled"
			if w.Before[r] > 0 {
				cell = change(r.Format(w.Before[r]), r.Format(w.After[r]))
			}
			cells = append(cells, cell)
		}
		if w.Stranded {
			cells = append(cells, "no node is left for it")
		}
		rows = append(rows, cells)
	}
	p.heading("Caps without %s: %d of %s affected", l.Zone, len(l.Caps), count(l.Served, "served workload"))
	if len(rows) > 0 {
		p.shortTable(row("WORKLOAD", "POD'S CPU", "POD'S MEMORY"), rows)
	}
}
