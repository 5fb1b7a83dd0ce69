// Package plugin is kubectl zonewise. Each command reads the cluster once, asks the operator's
// own deciding functions, and returns a report that prints as text, JSON or YAML.
package plugin

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"
	"sigs.k8s.io/yaml"

	"github.com/zonewise/zonewise/internal/clients"
	"github.com/zonewise/zonewise/internal/version"
)

var formats = []string{"text", "json", "yaml"}

// session is one run of one command.
type session struct {
	streams       genericiooptions.IOStreams
	flags         *genericclioptions.ConfigFlags
	format        string
	allNamespaces bool
	// lostZone is the value of --without-zone.
	lostZone string

	progress progress
	// The rest is set by connect. Namespace is empty for all namespaces.
	namespace string
	api       *clients.Set
}

// report is a command's result. Its JSON form is what -o json and -o yaml print.
type report interface {
	print(page *page)
}

// NewCommand returns the plugin's root command.
func NewCommand(streams genericiooptions.IOStreams) *cobra.Command {
	s := &session{streams: streams, flags: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{
		Use:           "kubectl-zonewise",
		Short:         "Explain what zonewise decides, and what losing a zone would do",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl zonewise"},
		Version:       version.Version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetIn(streams.In)
	root.SetOut(streams.Out)
	root.SetErr(streams.ErrOut)

	flags := root.PersistentFlags()
	s.flags.AddFlags(flags)
	var logFlags flag.FlagSet
	klog.InitFlags(&logFlags)
	flags.AddGoFlag(logFlags.Lookup("v")) // as in kubectl, -v=6 logs each request
	flags.VisitAll(hideRareFlag)
	flags.StringVarP(&s.format, "output", "o", "text", "Output format: text, json or yaml")
	root.AddCommand(s.explainCommand(), s.zonesCommand(), s.vclCommand(), s.purgeCommand())
	s.completeGlobalFlags(root)
	return root
}

// addScopeFlags adds the flags of the commands that can look at many objects.
func (s *session) addScopeFlags(command *cobra.Command, allNamespacesUsage string) {
	command.Flags().BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, allNamespacesUsage)
	command.Flags().StringVar(&s.lostZone, "without-zone", "", "Also show what losing this `zone` would do; nothing is changed")
	completeFlag(command, "without-zone", s.completer(func(ctx context.Context, _ []string, _ string) ([]string, error) {
		nodes, err := s.readNodes(ctx)
		return nodes.zones(), err
	}))
}

func (s *session) connect() error {
	config, err := s.flags.ToRESTConfig()
	if err != nil {
		return err
	}
	if s.namespace, _, err = s.flags.ToRawKubeConfigLoader().Namespace(); err != nil {
		return err
	}
	if s.allNamespaces {
		s.namespace = ""
	}
	config.Wrap(s.progress.count)
	s.api, err = clients.New(config)
	return err
}

// run makes the body of a command. If build returns both a report and an error, both are shown.
func (s *session) run(build func(ctx context.Context, args []string) (report, error)) func(*cobra.Command, []string) error {
	return func(command *cobra.Command, args []string) error {
		if !slices.Contains(formats, s.format) {
			return fmt.Errorf("--output: %q is not text, json or yaml", s.format)
		}
		if command.Flags().Changed("without-zone") && s.lostZone == "" {
			return errors.New("--without-zone: the zone is empty")
		}
		if err := s.connect(); err != nil {
			return err
		}
		stop := s.progress.show(s.streams.ErrOut)
		result, err := build(command.Context(), args)
		stop()
		if result == nil {
			return err
		}
		return errors.Join(s.print(result), err)
	}
}

func (s *session) print(result report) (err error) {
	var text []byte
	switch s.format {
	case "json":
		text, err = json.MarshalIndent(result, "", "  ")
		text = append(text, '\n')
	case "yaml":
		text, err = yaml.Marshal(result)
	default:
		var p page
		result.print(&p)
		text = p.Bytes()
		fmt.Fprint(s.streams.ErrOut, p.stderr.String())
	}
	if err == nil {
		_, err = s.streams.Out.Write(text)
	}
	return err
}

// needs is cobra.RangeArgs with a message that shows what to type.
func needs(least, most int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s\n\n%s", command.UseLine(), command.Example)
		}
		return nil
	}
}
