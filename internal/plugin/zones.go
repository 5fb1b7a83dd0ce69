package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/outcome"
	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/vpa/sizing"
	"github.com/zonewise/zonewise/internal/vpa/snapshot"
	couchbasev1alpha1 "github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

type zonesReport struct {
	// Namespace is what the pods are counted in. It is empty for all.
	Namespace string    `json:"namespace,omitempty"`
	Zones     []*zone   `json:"zones"`
	Without   *zoneLoss `json:"withoutZone,omitempty"`
}

type zone struct {
	Name  string `json:"name"`
	Nodes tally  `json:"nodes"`
	// Allocatable is that of the ready nodes.
	Allocatable sizing.Amounts `json:"allocatable"`
	Varnishes   tally          `json:"varnishPods"`
	Backends    tally          `json:"backends"`
	Members     tally          `json:"couchbaseMembers"`
}

func (s *session) zonesCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "zones",
		Short: "Show nodes, capacity, Varnish pods, backends and Couchbase members by zone",
		Example: `  kubectl zonewise zones
  kubectl zonewise zones --without-zone zone-b
  kubectl zonewise zones -n shop`,
		Args:              needs(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              s.run(s.zones),
	}
	s.addScopeFlags(command, "Count in every namespace, which is the default without -n")
	return command
}

func (s *session) zones(ctx context.Context, _ []string) (report, error) {
	if *s.flags.Namespace == "" {
		s.namespace = ""
	}
	if s.namespace != "" {
		// A mistyped namespace would look like one that no outage can hurt. Not everyone may check.
		if _, err := s.api.Kube.CoreV1().Namespaces().Get(ctx, s.namespace, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	nodes, err := s.readNodes(ctx)
	if err != nil {
		return nil, err
	}
	var (
		varnishes   []varnishState
		couchbases  []membership.Objects
		survey      *snapshot.Survey
		reads, rctx = errgroup.WithContext(ctx)
	)
	reads.Go(func() (err error) {
		defer outcome.Recover(&err)
		varnishes, err = s.readVarnish(rctx, "", nodes)
		return unlessNoCRD(err)
	})
	reads.Go(func() (err error) {
		defer outcome.Recover(&err)
		couchbases, err = s.readCouchbase(rctx, "", nodes)
		return unlessNoCRD(err)
	})
	if s.lostZone != "" {
		reads.Go(func() (err error) {
			defer outcome.Recover(&err)
			survey, err = snapshot.NewSurvey(rctx, s.api, s.namespace, "")
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}

	r := &zonesReport{Namespace: s.namespace, Zones: countZones(nodes, varnishes, couchbases)}
	if s.lostZone != "" {
		var groups []string
		for _, objects := range couchbases {
			groups = append(groups, groupsOf(objects.Grid())...)
		}
		if err := nodes.checkZone(s.lostZone, groups...); err != nil {
			return nil, err
		}
		r.Without = &zoneLoss{
			Zone: s.lostZone, Varnish: varnishLosses(s.lostZone, varnishes), Couchbase: couchbaseLosses(s.lostZone, couchbases),
		}
		r.Without.Served, r.Without.Caps = capLosses(s.lostZone, survey, nodes)
	}
	return r, nil
}

// unlessNoCRD lets a cluster use some of the loops only.
func unlessNoCRD(err error) error {
	if errors.Is(err, errNoCRD) {
		return nil
	}
	return err
}

func countZones(all nodeSet, varnishes []varnishState, couchbases []membership.Objects) []*zone {
	byName := map[string]*zone{}
	in := func(name string) *zone {
		if byName[name] == nil {
			byName[name] = &zone{Name: name}
		}
		return byName[name]
	}
	for _, node := range all {
		z := in(topology.Zone(node.Labels))
		z.Nodes.add(topology.Ready(node))
		for r, allocatable := range sizing.SizeOf(node).Allocatable {
			if topology.Ready(node) {
				z.Allocatable[r] += allocatable
			}
		}
	}

	behindAny := map[[2]string]backends.Backend{} // several clusters may share a backend
	for _, vc := range varnishes {
		for _, pod := range vc.describePods("", all) {
			in(pod.Zone).Varnishes.add(pod.Ready)
		}
		for _, backend := range vc.selection.Backends {
			if key := [2]string{backend.Namespace, backend.Name}; !behindAny[key].Serving {
				behindAny[key] = backend
			}
		}
	}
	for _, backend := range behindAny {
		in(backend.Zone).Backends.add(backend.Serving)
	}

	for _, objects := range couchbases {
		for _, member := range objects.Cluster.Status.Members {
			name := ""
			if pod := objects.Pods[member.Name]; pod != nil && all[pod.Spec.NodeName] != nil {
				name = topology.Zone(all.labels(pod.Spec.NodeName))
			} else if objects.Cluster.Spec.ZoneLabel == "" {
				name = member.Group
			}
			if member.Phase != couchbasev1alpha1.MemberRemoved {
				in(name).Members.add(member.Health == couchbasev1alpha1.HealthHealthy)
			}
		}
	}

	zones := []*zone{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		zones = append(zones, byName[name])
	}
	return zones
}

func (r *zonesReport) print(p *page) {
	if r.Namespace == "" {
		p.heading("Zones (ready/all)")
	} else {
		p.heading("Zones (ready/all), with the pods of namespace %s", r.Namespace)
	}
	var memory int64
	for _, z := range r.Zones {
		memory += z.Allocatable[sizing.Memory]
	}
	rows := [][]string{row("ZONE", "NODES", "CPU", "MEMORY", "", "VARNISH", "BACKENDS", "COUCHBASE")}
	for _, z := range r.Zones {
		rows = append(rows, row(zoneName(z.Name), z.Nodes.String(),
			fmt.Sprintf("%.6g", float64(z.Allocatable[sizing.CPU]/100)/10), sizing.Memory.Format(z.Allocatable[sizing.Memory]),
			bar(float64(z.Allocatable[sizing.Memory])/float64(max(memory, 1))), z.Varnishes.String(), z.Backends.String(), z.Members.String()))
	}
	p.table(rows...)
	if r.Without != nil {
		r.Without.print(p)
	}
}
