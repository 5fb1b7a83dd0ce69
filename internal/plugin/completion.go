package plugin

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/metadata"
)

// hideRareFlag keeps kubectl's many connection flags working, and out of the help.
func hideRareFlag(flag *pflag.Flag) {
	flag.Hidden = !slices.Contains([]string{"namespace", "context", "kubeconfig"}, flag.Name)
}

func completeFlag(command *cobra.Command, flag string, complete cobra.CompletionFunc) {
	utilruntime.Must(command.RegisterFlagCompletionFunc(flag, complete))
}

func (s *session) completeGlobalFlags(root *cobra.Command) {
	completeFlag(root, "output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp))
	completeFlag(root, "namespace", s.completer(func(ctx context.Context, _ []string, _ string) ([]string, error) {
		return s.names(ctx, schema.GroupVersionResource{Version: "v1", Resource: "namespaces"}, "")
	}))
	completeFlag(root, "context", func(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
		kubeconfig, _ := s.flags.ToRawKubeConfigLoader().RawConfig() // one that is broken has no contexts to offer
		return slices.Sorted(maps.Keys(kubeconfig.Contexts)), cobra.ShellCompDirectiveNoFileComp
	})
}

// completer makes a completion of a function that reads the cluster.
func (s *session) completer(candidates func(ctx context.Context, args []string, typed string) ([]string, error)) cobra.CompletionFunc {
	return func(command *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if s.connect() != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		words, err := candidates(command.Context(), args, typed)
		if err != nil {
			return nil, cobra.ShellCompDirectiveError
		}
		words = slices.DeleteFunc(words, func(word string) bool { return !strings.HasPrefix(word, typed) })
		if len(words) > 0 && strings.HasSuffix(words[0], "/") {
			return words, cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
		return words, cobra.ShellCompDirectiveNoFileComp
	}
}

// completeObject completes KIND/NAME and KIND NAME.
func (s *session) completeObject(ctx context.Context, args []string, typed string) (words []string, err error) {
	word, _, slashed := strings.Cut(typed, "/")
	prefix := word + "/"
	switch {
	case len(args) == 1 && !strings.Contains(args[0], "/"):
		word, prefix = args[0], ""
	case len(args) > 0:
		return nil, nil
	case !slashed:
		for _, k := range kinds {
			words = append(words, strings.ToLower(k.name)+"/")
		}
		return words, nil
	}
	k, err := lookupKind(word)
	if err != nil {
		return nil, err
	}
	names, err := s.names(ctx, k.resource, s.namespace)
	for _, name := range names {
		words = append(words, prefix+name)
	}
	return words, err
}

func (s *session) completeVarnishCluster(ctx context.Context, args []string, _ string) ([]string, error) {
	if len(args) > 0 {
		return nil, nil
	}
	return s.names(ctx, varnishKind.resource, s.namespace)
}

func (s *session) names(ctx context.Context, resource schema.GroupVersionResource, namespace string) (names []string, err error) {
	client, err := metadata.NewForConfig(s.api.Config)
	if err != nil {
		return nil, err
	}
	list, err := client.Resource(resource).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, item := range list.Items {
		names = append(names, item.Name)
	}
	return names, nil
}
