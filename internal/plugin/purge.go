package plugin

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/purge"
)

type purgeReport struct {
	identity
	Request purge.Request  `json:"request"`
	Results []purge.Result `json:"results"`
}

func (s *session) purgeCommand() *cobra.Command {
	var request purge.Request
	command := &cobra.Command{
		Use:   "purge NAME (URL... | --pattern REGEXP | --tag TAG...)",
		Short: "Invalidate cached objects on every pod of a VarnishCluster",
		Example: `  kubectl zonewise purge web /products/42
  kubectl zonewise purge web https://shop.example/products/42
  kubectl zonewise purge web --pattern '^/products/' --host shop.example
  kubectl zonewise purge web --tag product:42 --tag category:7`,
		Args:              needs(1, math.MaxInt),
		ValidArgsFunction: s.completer(s.completeVarnishCluster),
		RunE: s.run(func(ctx context.Context, args []string) (report, error) {
			if request.URLs = args[1:]; len(request.URLs) == 1 {
				request.URL, request.URLs = args[1], nil
			}
			return s.purge(ctx, varnishName(args[0]), request)
		}),
	}
	command.Flags().StringVar(&request.Pattern, "pattern", "", "A regular `expression` to search for in each object's path and query")
	command.Flags().StringSliceVar(&request.Tags, "tag", nil, "Purge the objects with this `tag`; repeat it, or separate tags with commas")
	command.Flags().StringVar(&request.Host, "host", "", "Purge paths, a pattern or tags on this host only")
	return command
}

func (s *session) purge(ctx context.Context, name string, request purge.Request) (report, error) {
	targets, err := request.Targets()
	if err != nil {
		return nil, err
	}
	if name == "" {
		return nil, errors.New("the VarnishCluster's name is empty")
	}
	clusters, err := s.readVarnishClusters(ctx, name)
	if err != nil {
		return nil, err
	}
	if len(clusters) == 0 {
		return nil, s.notFound(varnishKind, name)
	}
	vc := clusters[0]
	secretName, key := vc.AdminSecret()
	secret, err := s.api.Kube.CoreV1().Secrets(vc.Namespace).Get(ctx, secretName, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("read the secret of Varnish's management port: %w", err)
	}
	if _, ok := secret.Data[key]; !ok {
		return nil, fmt.Errorf("the Secret %s has no key %q", secretName, key)
	}
	// This list is not from the cache: a pod that it missed would keep the object.
	pods, err := s.readPods(ctx, vc.Namespace, backends.PeerLabels(vc.Name), "")
	if err != nil {
		return nil, err
	}

	sender := purge.Sender{Dial: s.forward, Secret: func() ([]byte, error) { return secret.Data[key], nil }}
	results, err := sender.Purge(ctx, targets, backends.Peers(vc, pods, nodeSet{}.labels))
	if results == nil {
		return nil, err
	}
	return &purgeReport{identity{varnishKind.name, vc.Namespace, vc.Name}, request, results}, err
}

func (r *purgeReport) print(p *page) {
	p.heading("%s %s", r.Kind, r.path())
	rows := [][]string{row("POD", "RESULT")}
	for _, result := range r.Results {
		switch {
		case !result.Purged:
			rows = append(rows, row(result.Pod, "MISSED: "+result.Error))
		case result.Warning != "":
			rows = append(rows, row(result.Pod, "purged, but "+result.Warning))
		default:
			rows = append(rows, row(result.Pod, "purged"))
		}
	}
	p.table(rows...)
}
