package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/zonewise/zonewise/internal/vpa/sizing"
	couchbasev1alpha1 "github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	varnishv1alpha1 "github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// kind is something that can be explained.
type kind struct {
	name, short string
	resource    schema.GroupVersionResource
}

var (
	varnishKind   = kind{sizing.KindVarnishCluster, "vc", varnishv1alpha1.VarnishClusterResource}
	couchbaseKind = kind{"CouchbaseCluster", "zcb", couchbasev1alpha1.CouchbaseClusterResource}
	kinds         = []kind{
		varnishKind, couchbaseKind,
		{sizing.KindDeployment, "deploy", appsv1.SchemeGroupVersion.WithResource("deployments")},
		{sizing.KindStatefulSet, "sts", appsv1.SchemeGroupVersion.WithResource("statefulsets")},
		{sizing.KindDaemonSet, "ds", appsv1.SchemeGroupVersion.WithResource("daemonsets")},
	}
)

// spellings returns what kubectl takes for the kind, such as deploy and deployments.v1.apps.
func (k kind) spellings() (all []string) {
	for _, name := range []string{strings.ToLower(k.name), k.resource.Resource, k.short} {
		all = append(all, name, name+"."+k.resource.Group, name+"."+k.resource.Version+"."+k.resource.Group)
	}
	return all
}

// lookupKind asks no discovery, in which the vendor's CouchbaseCluster could shadow ours.
func lookupKind(word string) (kind, error) {
	var known []string
	for _, k := range kinds {
		if slices.Contains(k.spellings(), strings.ToLower(word)) {
			return k, nil
		}
		known = append(known, fmt.Sprintf("%s (%s)", strings.ToLower(k.name), k.short))
	}
	return kind{}, fmt.Errorf("%q is not a kind that zonewise knows: write KIND/NAME, where KIND is one of %s", word, strings.Join(known, ", "))
}

// identity starts each report on one object.
type identity struct {
	Kind      string `json:"kind"`
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
}

func (i identity) path() string { return i.Namespace + "/" + i.Name }

// reportList is the result for more than one possible object.
type reportList struct {
	Items []report `json:"items"`
}

func (l reportList) print(p *page) {
	for i, item := range l.Items {
		if i > 0 {
			p.heading("%s", strings.Repeat("─", 72))
		}
		item.print(p)
	}
}

func (s *session) explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "explain KIND[/NAME]",
		Short: "Show how traffic is split, members are placed or caps are set, and why",
		Example: `  kubectl zonewise explain varnishcluster/web
  kubectl zonewise explain couchbasecluster/orders --without-zone zone-b
  kubectl zonewise explain deployment/checkout -n shop
  kubectl zonewise explain daemonsets -A -o yaml`,
		Args:              needs(1, 2),
		ValidArgsFunction: s.completer(s.completeObject),
		RunE:              s.run(s.explain),
	}
	s.addScopeFlags(command, "Look in every namespace")
	return command
}

func (s *session) explain(ctx context.Context, args []string) (report, error) {
	word, name, slashed := strings.Cut(strings.Join(args, "/"), "/")
	k, err := lookupKind(word)
	if err != nil {
		return nil, err
	}
	if slashed && (name == "" || strings.ContainsAny(name, `/,=\`)) {
		return nil, fmt.Errorf("%q is not one object: write KIND/NAME, and give the namespace with -n", strings.Join(args, " "))
	}
	nodes, err := s.readNodes(ctx)
	if err != nil {
		return nil, err
	}

	var reports []report
	switch k {
	case varnishKind:
		reports, err = s.explainVarnish(ctx, name, nodes)
	case couchbaseKind:
		reports, err = s.explainCouchbase(ctx, name, nodes)
	default:
		reports, err = s.explainWorkloads(ctx, k.name, name, nodes)
	}
	switch {
	case err != nil:
		return nil, err
	case len(reports) == 0:
		return nil, s.notFound(k, name)
	case name == "" || s.allNamespaces:
		return reportList{reports}, nil
	}
	return reports[0], nil
}
