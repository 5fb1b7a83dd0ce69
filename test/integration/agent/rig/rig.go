// Package rig puts a real varnishd and real backends around an agent, without an operator or a
// kubelet, so that a test or a benchmark decides when each pod changes.
package rig

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/zonewise/zonewise/internal/varnish/admin"
	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

// Network hands out loopback addresses that nothing else on the machine uses.
type Network struct {
	net.Listener
	subnet int
	used   atomic.Int32
}

// NewNetwork claims a subnet until Close.
func NewNetwork() (*Network, error) {
	subnet, lock, err := kubelet.ClaimSubnet()
	return &Network{Listener: lock, subnet: subnet}, err
}

// IP returns the next address.
func (n *Network) IP() string {
	i := n.used.Add(1)
	return fmt.Sprintf("127.%d.%d.%d", n.subnet, 1+i/250%250, 1+i%250)
}

// Varnishd is one pod's varnishd and its directories. It can be started again after a Kill.
type Varnishd struct {
	*framework.Process
	IP, Dir                     string
	SecretFile, VCLDir, Workdir string
	// Wrapper, if set, is a command that runs varnishd.
	Wrapper []string
}

// NewVarnishd prepares dir for a varnishd at ip. A nil secret gives a random one.
func NewVarnishd(dir, ip string, secret []byte) (*Varnishd, error) {
	v := &Varnishd{IP: ip, Dir: dir, SecretFile: filepath.Join(dir, "secret"), VCLDir: filepath.Join(dir, "vcl"), Workdir: filepath.Join(dir, "work")}
	if secret == nil {
		secret = []byte(rand.Text())
	}
	return v, errors.Join(os.MkdirAll(v.VCLDir, 0o755), os.WriteFile(v.SecretFile, secret, 0o600))
}

// Start runs varnishd with args, or else without a VCL as a pod does.
func (v *Varnishd) Start(args ...string) (err error) {
	if len(args) == 0 {
		args = []string{"-f", ""}
	}
	program, err := exec.LookPath("varnishd")
	if err != nil {
		program = "/usr/sbin/varnishd" // not on the PATH of users other than root
	}
	// Two hundred idle threads each would make a few dozen of these slow to start.
	command := slices.Concat(v.Wrapper, []string{
		program, "-j", "none", "-F", "-a", v.Address(v1alpha1.VarnishPort), "-T", v.Address(v1alpha1.AdminPort), "-S", v.SecretFile, "-n", v.Workdir,
		"-p", "thread_pool_min=30", "-p", "vsl_space=4M",
	}, args)
	v.Process, err = framework.StartProcess(filepath.Join(v.Dir, "varnishd.log"), nil, command[0], command[1:]...)
	return err
}

// Kill returns once the port is free, since the child ends a moment after the manager.
func (v *Varnishd) Kill() {
	v.Process.Kill()
	_ = framework.Await(context.Background(), func() error { // the next Start tells of a failure
		listener, err := net.Listen("tcp", v.Address(v1alpha1.VarnishPort))
		if err != nil {
			return err
		}
		return listener.Close()
	})
}

// Address returns host:port for one of the pod's ports.
func (v *Varnishd) Address(port int) string { return net.JoinHostPort(v.IP, strconv.Itoa(port)) }

// URL returns the address of a path in the cache.
func (v *Varnishd) URL(path string) string { return "http://" + v.Address(v1alpha1.VarnishPort) + path }

// Dial connects to the management port.
func (v *Varnishd) Dial(ctx context.Context) (*admin.Client, error) {
	secret, err := os.ReadFile(v.SecretFile)
	if err != nil {
		return nil, err
	}
	return admin.Dial(ctx, v.Address(v1alpha1.AdminPort), secret)
}

// AgentFlags returns the flags that point the agent's binary at this varnishd.
func (v *Varnishd) AgentFlags() []string {
	return []string{
		"--listen-host=" + v.IP, "--varnish-address=" + v.Address(v1alpha1.AdminPort),
		"--secret-file=" + v.SecretFile, "--vcl-dir=" + v.VCLDir, "--varnish-workdir=" + v.Workdir,
	}
}

// SetStatus plays the kubelet: it gives a pod its address and readiness in one write.
func SetStatus(ctx context.Context, c *framework.Cluster, namespace, name, ip string, ready bool) error {
	condition := corev1.ConditionFalse
	if ready {
		condition = corev1.ConditionTrue
	}
	patch := fmt.Sprintf(`{"status":{"phase":"Running","podIP":%[1]q,"podIPs":[{"ip":%[1]q}],"conditions":[{"type":"Ready","status":%[2]q}],
		"containerStatuses":[{"name":"app","ready":%[3]t,"image":"app","imageID":"","restartCount":0}]}}`, ip, condition, ready)
	_, err := c.Kube.CoreV1().Pods(namespace).Patch(ctx, name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, "status")
	return err
}
