package plugin

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/internal/varnish/backends"
	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

type vclOptions struct {
	paths        []string
	pod          string
	varnishd     string
	printDefault bool
}

type vclReport struct {
	identity
	// Pod and Zone say whose view was rendered, since weights depend on the zone.
	Pod        string            `json:"pod,omitempty"`
	Zone       string            `json:"zone"`
	Entrypoint string            `json:"entrypoint"`
	Files      map[string]string `json:"files"`
	Compiled   bool              `json:"compiled"`
	Notes      []string          `json:"notes,omitempty"`
}

func (s *session) vclCommand() *cobra.Command {
	var options vclOptions
	command := &cobra.Command{
		Use:   "vcl NAME",
		Short: "Print a VarnishCluster's rendered VCL, or try local files against its backends",
		Example: `  kubectl zonewise vcl web
  kubectl zonewise vcl web --pod web-varnish-2
  kubectl zonewise vcl web -f ./vcl > /dev/null
  kubectl zonewise vcl --default > entrypoint.vcl`,
		Args: func(command *cobra.Command, args []string) error {
			if !options.printDefault {
				return needs(1, 1)(command, args)
			}
			if len(args) > 0 || slices.ContainsFunc([]string{"filename", "pod", "output"}, command.Flags().Changed) {
				return errors.New("--default is the same text for every cluster: give no name, --filename, --pod or --output")
			}
			return nil
		},
		ValidArgsFunction: s.completer(s.completeVarnishCluster),
		RunE: func(command *cobra.Command, args []string) error {
			if options.printDefault {
				_, err := fmt.Fprint(s.streams.Out, vcl.DefaultEntrypoint)
				return err
			}
			return s.run(func(ctx context.Context, args []string) (report, error) { return s.vcl(ctx, args[0], options) })(command, args)
		},
	}
	command.Flags().BoolVar(&options.printDefault, "default", false, "Print the entrypoint that a new cluster gets; it needs no cluster")
	command.Flags().StringArrayVarP(&options.paths, "filename", "f", nil, "A `file`, or a directory of them, to use in place of the ConfigMap's; the result is compiled")
	command.Flags().StringVar(&options.pod, "pod", "", "The Varnish pod to render for; the default is the first")
	command.Flags().StringVar(&options.varnishd, "varnishd", "varnishd", "The `program` that compiles with -f")
	return command
}

func (s *session) vcl(ctx context.Context, name string, options vclOptions) (report, error) {
	local, err := readFiles(options.paths)
	if err != nil {
		return nil, fmt.Errorf("--filename: %w", err)
	}
	nodes, err := s.readNodes(ctx)
	if err != nil {
		return nil, err
	}
	name = varnishName(name)
	clusters, err := s.readVarnish(ctx, name, nodes)
	if err != nil {
		return nil, err
	}
	if len(clusters) == 0 || name == "" {
		return nil, s.notFound(varnishKind, name)
	}
	vc := clusters[0]
	self, err := vc.pick(options.pod)
	if err != nil {
		return nil, err
	}
	configMap, err := s.api.Kube.CoreV1().ConfigMaps(vc.Namespace).Get(ctx, vc.Spec.VCL.ConfigMapName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) && len(local) > 0 {
		configMap, err = &corev1.ConfigMap{}, nil
	}
	if err != nil {
		return nil, err
	}

	r := &vclReport{identity: identity{varnishKind.name, vc.Namespace, vc.Name}, Pod: self.Name, Zone: self.Zone, Files: map[string]string{}}
	source := vcl.FromConfigMap(configMap, vc.Spec.VCL.EntrypointFileName)
	for key := range local {
		plain := strings.TrimSuffix(key, ".tmpl")
		delete(source.Files, plain)
		delete(source.Files, plain+".tmpl")
	}
	if len(local) > 0 && len(source.Files) > 0 {
		r.Notes = append(r.Notes, fmt.Sprintf("Taken from ConfigMap %s: %s.", configMap.Name, strings.Join(slices.Sorted(maps.Keys(source.Files)), ", ")))
	}
	maps.Copy(source.Files, local)
	// A few of the library's rules depend on the release, and must suit the one that compiles them.
	var varnishd vcl.Varnishd
	if len(local) > 0 {
		banner, _ := exec.CommandContext(ctx, options.varnishd, "-V").CombinedOutput() // compile tells of a failure
		varnishd = vcl.ParseRelease(string(banner))
	}
	varnishd.Storages = []string{"s0"}
	rendered, err := vcl.Render(source, vcl.View{
		Self: self.Name, Zone: self.Zone, Balancing: vc.Spec.Backend.ZoneBalancing, Backends: vc.selection.Backends, Peers: vc.peers,
		Caching: vc.Spec.Caching, Varnishd: varnishd,
	})
	if err != nil {
		return nil, err
	}
	r.Entrypoint = rendered.Entrypoint
	for _, file := range rendered.Names() {
		r.Files[file] = rendered.File(file)
	}
	if len(local) == 0 {
		for _, pod := range vc.describePods(configMap.ResourceVersion, nodes) {
			if pod.Name == self.Name && !pod.Current {
				r.Notes = append(r.Notes, strings.TrimSpace("The pod does not serve this version of the ConfigMap. "+pod.Problem))
			}
		}
		return r, nil
	}

	switch err = compile(ctx, options.varnishd, rendered); {
	case errors.Is(err, exec.ErrNotFound) && options.varnishd == "varnishd":
		r.Notes, err = append(r.Notes, "Not compiled: varnishd is not on PATH. Install Varnish, or name it with --varnishd."), nil
	case err == nil:
		r.Compiled, r.Notes = true, append(r.Notes, "The VCL compiles.")
	}
	return r, err
}

// varnishName accepts what kubectl get -o name prints.
func varnishName(arg string) string {
	if word, name, slashed := strings.Cut(arg, "/"); slashed && slices.Contains(varnishKind.spellings(), strings.ToLower(word)) {
		return name
	}
	return arg
}

// pick returns the named pod, or the first. With no pod at all, it returns one without a zone.
func (v varnishState) pick(name string) (backends.Backend, error) {
	var names []string
	for _, peer := range slices.SortedFunc(slices.Values(v.peers), func(a, b backends.Backend) int { return strings.Compare(a.Name, b.Name) }) {
		if name == "" || peer.Name == name {
			return peer, nil
		}
		names = append(names, peer.Name)
	}
	if name == "" {
		return backends.Backend{}, nil
	}
	return backends.Backend{}, fmt.Errorf("--pod: %s is not among the cluster's running pods (%s)", name, some(names))
}

// readFiles reads files by their base names, as kubectl create configmap --from-file does.
func readFiles(paths []string) (map[string]string, error) {
	files := map[string]string{}
	for _, path := range paths {
		members := []string{path}
		if entries, err := os.ReadDir(path); err == nil {
			members = nil
			for _, entry := range entries {
				if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") {
					members = append(members, filepath.Join(path, entry.Name()))
				}
			}
			if len(members) == 0 {
				return nil, fmt.Errorf("%s holds no file", path)
			}
		}
		for _, member := range members {
			content, err := os.ReadFile(member)
			if err != nil {
				return nil, err
			}
			if _, repeated := files[filepath.Base(member)]; repeated {
				return nil, fmt.Errorf("two files are called %s", filepath.Base(member))
			}
			files[filepath.Base(member)] = string(content)
		}
	}
	return files, nil
}

// compile has a local varnishd check the VCL. It starts no server.
func compile(ctx context.Context, varnishd string, rendered *vcl.Rendered) error {
	dir, err := os.MkdirTemp("", "zonewise-vcl-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if err := rendered.Write(dir); err != nil {
		return err
	}
	output, err := exec.CommandContext(ctx, varnishd, "-C", "-j", "none", "-n", filepath.Join(dir, ".work"),
		"-p", "vcl_path="+dir+":/usr/share/varnish/vcl", "-f", filepath.Join(dir, rendered.Entrypoint)).CombinedOutput()
	if _, refused := errors.AsType[*exec.ExitError](err); refused && ctx.Err() == nil {
		return fmt.Errorf("the VCL does not compile: %s", rendered.Explain(string(output)))
	}
	return err
}

func (r *vclReport) print(p *page) {
	if r.Pod == "" {
		p.WriteString("# No Varnish pod is running, so this is rendered for one without a zone.\n")
	} else {
		fmt.Fprintf(p, "# Rendered for pod %s in %s.\n", r.Pod, zoneName(r.Zone))
	}
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(r.Files)), func(name string) bool { return name == r.Entrypoint })
	for _, name := range append([]string{r.Entrypoint}, others...) {
		fmt.Fprintf(p, "\n# ---- %s ----\n%s\n", name, strings.TrimRight(r.Files[name], "\n"))
	}
	for _, note := range r.Notes {
		p.stderr.WriteString(printable(note) + "\n")
	}
}
