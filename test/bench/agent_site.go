package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/integration/agent/rig"
)

const (
	sitePod        = "cache-varnish-0"
	siteEntrypoint = "entrypoint.vcl"
)

// agentSite is one VarnishCluster and its backends, in the namespace default of a cluster of its own.
type agentSite struct {
	*framework.Cluster
	bench   *bench
	network *rig.Network
	vc      *v1alpha1.VarnishCluster
	nodes   int
	servers []*rig.Backend
}

func (b *bench) withAgentSite(ctx context.Context, files map[string]string, nodes int, measure func(*agentSite) error) (err error) {
	s := &agentSite{bench: b, nodes: nodes}
	if s.network, err = rig.NewNetwork(); err != nil {
		return err
	}
	defer s.network.Close()
	if s.Cluster, err = framework.Start(ctx, framework.Options{}); err != nil {
		return err
	}
	defer s.Stop()
	defer func() {
		for _, server := range s.servers {
			server.Kill()
		}
	}()

	if s.vc, err = s.Zonewise.VarnishV1alpha1().VarnishClusters(metav1.NamespaceDefault).Create(ctx, &v1alpha1.VarnishCluster{
		ObjectMeta: metav1.ObjectMeta{Name: "cache"},
		Spec: v1alpha1.VarnishClusterSpec{
			VCL:     v1alpha1.VCL{ConfigMapName: "vcl", EntrypointFileName: siteEntrypoint},
			Backend: v1alpha1.Backend{Selector: map[string]string{"app": "web"}, Port: new(intstr.FromString("http")), OnlyReady: new(true)},
			Service: v1alpha1.Service{Port: 80},
		},
	}, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err = s.Kube.CoreV1().ConfigMaps(s.vc.Namespace).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "vcl"}, Data: files}, metav1.CreateOptions{})
	if err := errors.Join(err, addHeavyNodes(ctx, s.Cluster, nodes), s.createPod(ctx, sitePod, s.vc.PodLabels(), 0)); err != nil {
		return err
	}
	return measure(s)
}

func (s *agentSite) createPod(ctx context.Context, name string, labels map[string]string, node int) error {
	template := heavyPodTemplate("web")
	template.Name, template.Labels, template.Spec.NodeName = name, labels, heavyNode(node%s.nodes).Name
	_, err := s.Kube.CoreV1().Pods(s.vc.Namespace).Create(ctx, &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, metav1.CreateOptions{})
	return err
}

func (s *agentSite) setStatus(ctx context.Context, server *rig.Backend, ready bool) error {
	return rig.SetStatus(ctx, s.Cluster, s.vc.Namespace, server.Name(), server.IP, ready)
}

// growTo adds ready backends until there are n.
func (s *agentSite) growTo(ctx context.Context, n int) error {
	had := len(s.servers)
	for i := had; i < n; i++ {
		server, err := rig.Serve(fmt.Sprint("web-", i), s.network.IP(), 8080)
		if err != nil {
			return err
		}
		s.servers = append(s.servers, server)
	}
	return inParallel(ctx, len(s.servers)-had, func(ctx context.Context, i int) error {
		server := s.servers[had+i]
		return errors.Join(s.createPod(ctx, server.Name(), heavyLabels("web"), had+i), s.setStatus(ctx, server, true))
	})
}

// varnishPod is a varnishd, its sidecar if it has one, and our own connection to its management port.
type varnishPod struct {
	*rig.Varnishd
	sidecar *framework.Process
	admin   *admin.Client
}

func (p *varnishPod) stop() {
	for _, process := range []*framework.Process{p.sidecar, p.Process} {
		if process != nil {
			process.Kill()
		}
	}
	if p.admin != nil {
		p.admin.Close()
	}
}

// startVarnishd returns a pod to stop, also with an error.
func (s *agentSite) startVarnishd(ctx context.Context, wrapper func(*rig.Varnishd) []string, args ...string) (p *varnishPod, err error) {
	ip := s.network.IP()
	p = &varnishPod{}
	if p.Varnishd, err = rig.NewVarnishd(filepath.Join(s.Dir, ip), ip, nil); err != nil {
		return p, err
	}
	if wrapper != nil {
		p.Wrapper = wrapper(p.Varnishd)
	}
	if err := p.Start(args...); err != nil {
		return p, err
	}
	return p, framework.Await(ctx, func() (err error) {
		p.admin, err = p.Dial(ctx)
		return err
	})
}

// startSidecar returns once varnishd serves a VCL of the sidecar's.
func (s *agentSite) startSidecar(ctx context.Context, p *varnishPod, env []string, command ...string) (err error) {
	command = slices.Concat(p.Wrapper, command)
	if p.sidecar, err = framework.StartProcess(filepath.Join(p.Dir, "sidecar.log"), append(env,
		"KUBECONFIG="+s.Kubeconfig, "NAMESPACE="+s.vc.Namespace, "POD_NAME="+sitePod, "NODE_NAME="+heavyNode(0).Name, "VARNISH_CLUSTER_NAME="+s.vc.Name,
	), command[0], command[1:]...); err != nil {
		return err
	}
	return framework.Await(ctx, func() error {
		running, err := p.admin.Running(ctx)
		if vcls, _ := p.admin.VCLs(ctx); err == nil && (!running || !strings.HasPrefix(vcls.Active, "v-")) {
			err = fmt.Errorf("no VCL is served:\n%s", p.sidecar.Output())
		}
		return err
	})
}

func (s *agentSite) startOurs(ctx context.Context, args ...string) (*varnishPod, error) {
	p, err := s.startVarnishd(ctx, nil, append(args, "-f", "")...)
	if err != nil {
		return p, err
	}
	return p, s.startSidecar(ctx, p, nil, append([]string{s.bench.agent}, p.AgentFlags()...)...)
}

// startPeer starts IBM's sidecar, whose paths are fixed. A mount namespace keeps it off the
// machine's own /etc/varnish, in which it would delete files. It opens ports 8234 and 8235 on every address.
func (s *agentSite) startPeer(ctx context.Context) (*varnishPod, error) {
	p, err := s.startVarnishd(ctx, func(v *rig.Varnishd) []string {
		const script = `mount --bind "$0" /etc/varnish && mount --bind "$1" /var/lib/varnish && shift && exec "$@"`
		return []string{"unshare", "--map-root-user", "--mount", "sh", "-c", script, v.VCLDir, v.Dir}
	}, "-b", "127.0.0.1:0")
	if err := errors.Join(err, os.Symlink(p.Workdir, filepath.Join(p.Dir, "varnishd"))); err != nil {
		return p, err
	}
	return p, s.startSidecar(ctx, p, []string{
		"VARNISH_CLUSTER_UID=" + string(s.vc.UID), "VARNISH_CLUSTER_GROUP=" + v1alpha1.SchemeGroupVersion.Group,
		"VARNISH_CLUSTER_VERSION=" + v1alpha1.SchemeGroupVersion.Version, "VARNISH_CLUSTER_KIND=VarnishCluster", "LOG_FORMAT=json", "LOG_LEVEL=info",
		fmt.Sprintf("VARNISHADM_ARGS=-t 300 -S %s -T %s", p.SecretFile, p.Address(v1alpha1.AdminPort)),
	}, s.bench.varnishController)
}

// awaitDeclared waits until the active VCL has, or lacks, a backend that matches pattern.
func (p *varnishPod) awaitDeclared(ctx context.Context, pattern string, want bool) error {
	return framework.Await(ctx, func() error {
		listing, err := p.admin.Do(ctx, "backend.list", pattern)
		if err == nil && strings.Contains(listing, strings.TrimPrefix(pattern, "*")) != want {
			err = fmt.Errorf("want %s declared: %t, have:\n%s", pattern, want, listing)
		}
		return err
	})
}

// settle returns once the VCL has stayed the same for a while. A listing waits for a compile.
func (p *varnishPod) settle(ctx context.Context, quiet time.Duration) error {
	for active, since := "", time.Now(); time.Since(since) < quiet; time.Sleep(50 * time.Millisecond) {
		asked := time.Now()
		vcls, err := p.admin.VCLs(ctx)
		if err != nil {
			return err
		}
		if vcls.Active != active || time.Since(asked) > 100*time.Millisecond {
			active, since = vcls.Active, time.Now()
		}
	}
	return nil
}
