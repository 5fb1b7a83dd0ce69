// Package framework runs a real Kubernetes control plane on loopback, for the tests, the demo
// and the benchmarks. It never reads or writes the user's own kubeconfig.
package framework

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/cert"
)

// Options says how much of a cluster to start.
type Options struct {
	// Controllers adds the controller manager and the scheduler.
	Controllers bool
	// NoCRDs leaves out our CRDs and the VerticalPodAutoscaler's.
	NoCRDs bool
	// FeatureGates is the API server's --feature-gates.
	FeatureGates string
}

// Cluster is a running control plane with our CRDs and RBAC installed, and no nodes.
type Cluster struct {
	*Clients
	// Dir holds the cluster's data and logs until Stop.
	Dir string

	server    string
	caFile    string
	processes []*Process
	requests  requestLog
	builds    sync.Map
}

// Start starts a cluster. The caller must Stop it.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	dir, err := os.MkdirTemp("", "zonewise-")
	if err != nil {
		return nil, err
	}
	c := &Cluster{Dir: dir}
	err = c.startAPIServer(ctx, options.FeatureGates)
	if err == nil {
		err = c.install(ctx, options)
	}
	if err == nil && options.Controllers {
		err = c.startControllers()
	}
	if err != nil {
		c.Stop()
		return nil, err
	}
	return c, nil
}

// Stop ends every process of the cluster and deletes its data.
func (c *Cluster) Stop() {
	for _, p := range slices.Backward(c.processes) {
		p.Kill()
	}
	_ = os.RemoveAll(c.Dir) // a temporary directory
}

func (c *Cluster) file(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) run(tool string, args ...string) error {
	p, err := StartProcess(c.file(tool+".log"), nil, Tool(tool), args...)
	if err != nil {
		return fmt.Errorf("%w (make deps installs it)", err)
	}
	c.processes = append(c.processes, p)
	return nil
}

func (c *Cluster) startAPIServer(ctx context.Context, featureGates string) error {
	addresses, err := FreeAddresses(3)
	if err != nil {
		return err
	}
	etcd, peer := "http://"+addresses[0], "http://"+addresses[1]
	_, port, _ := net.SplitHostPort(addresses[2])
	c.server, c.caFile = "https://"+addresses[2], c.file("server.crt")
	token := rand.Text()
	if err := c.writeCredentials(token); err != nil {
		return err
	}
	if err := errors.Join(
		c.run("etcd", "--data-dir", c.file("etcd"), "--unsafe-no-fsync", "--quota-backend-bytes", "8000000000",
			"--listen-client-urls", etcd, "--advertise-client-urls", etcd,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer),
		c.run("kube-apiserver", "--etcd-servers", etcd, "--feature-gates", featureGates,
			"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--secure-port", port, "--endpoint-reconciler-type", "none",
			"--tls-cert-file", c.caFile, "--tls-private-key-file", c.file("server.key"),
			"--token-auth-file", c.file("tokens.csv"), "--authorization-mode", "RBAC",
			"--service-account-key-file", c.file("accounts.key"), "--service-account-signing-key-file", c.file("accounts.key"),
			"--service-account-issuer", "https://kubernetes.default.svc", "--service-cluster-ip-range", "10.96.0.0/16",
			// Some distributions enforce who may set owner references, so our RBAC must pass that too.
			"--enable-admission-plugins", "OwnerReferencesPermissionEnforcement",
			// No controller would lift the first's taint, and the second makes pods wait for an account.
			"--disable-admission-plugins", "TaintNodesByCondition,ServiceAccount"),
	); err != nil {
		return err
	}

	kubeconfig, err := c.writeKubeconfig("admin", "default", token)
	if err != nil {
		return err
	}
	if c.Clients, err = Connect(kubeconfig); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, 3*time.Minute, true, func(ctx context.Context) (bool, error) {
		for _, p := range c.processes {
			select {
			case <-p.Exited:
				return false, fmt.Errorf("%s exited:\n%s", p.Path, p.Output())
			default:
			}
		}
		return c.Kube.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() == nil, nil
	})
}

func (c *Cluster) writeCredentials(adminToken string) error {
	serverCert, serverKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	if err != nil {
		return err
	}
	accounts, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(c.caFile, serverCert, 0o600),
		os.WriteFile(c.file("server.key"), serverKey, 0o600),
		os.WriteFile(c.file("accounts.key"), pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(accounts)}), 0o600),
		os.WriteFile(c.file("tokens.csv"), []byte(adminToken+",admin,admin,system:masters\n"), 0o600),
	)
}

func (c *Cluster) install(ctx context.Context, options Options) error {
	if _, err := c.Kubectl(ctx, "", "apply", "-f", "manifests/rbac"); err != nil || options.NoCRDs {
		return err
	}
	return c.InstallCRDs(ctx)
}

// InstallCRDs installs our CRDs and the VerticalPodAutoscaler's, and waits until they are served.
func (c *Clients) InstallCRDs(ctx context.Context) error {
	vpa, err := VPACRDFile(ctx)
	if err != nil {
		return err
	}
	if _, err := c.Kubectl(ctx, "", "apply", "-f", "manifests/crds", "-f", vpa); err != nil {
		return err
	}
	return c.awaitCRDs(ctx)
}

func (c *Clients) awaitCRDs(ctx context.Context) error {
	_, err := c.Kubectl(ctx, "", "wait", "--for=condition=Established", "--timeout=2m", "crd", "--all")
	return err
}

// VPACRDFile returns the path of the VerticalPodAutoscaler's CRDs in its Go module.
func VPACRDFile(ctx context.Context) (string, error) {
	list := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", "k8s.io/autoscaler/vertical-pod-autoscaler")
	list.Dir = Root()
	dir, err := list.Output()
	return filepath.Join(strings.TrimSpace(string(dir)), "deploy", "vpa-v1-crd-gen.yaml"), err
}

// startControllers comes after the CRDs, since the garbage collector is slow to find new ones.
func (c *Cluster) startControllers() error {
	common := []string{"--kubeconfig", c.Kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"}
	return errors.Join(
		c.run("kube-controller-manager", append(common, "--flex-volume-plugin-dir", c.file("flex"),
			// Our nodes send no heartbeats, and endpoints may not hold loopback addresses.
			"--controllers=*,-nodelifecycle,-ttl,-endpoint,-endpointslice,-endpointslicemirroring")...),
		c.run("kube-scheduler", common...),
	)
}
