package framework

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	vpaclient "k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client/clientset/versioned"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"github.com/zonewise/zonewise/pkg/generated/clientset/versioned"
)

// Clients reach one cluster, unthrottled.
type Clients struct {
	Kubeconfig string
	Config     *rest.Config
	Kube       kubernetes.Interface
	Zonewise   versioned.Interface
	VPA        vpaclient.Interface
}

// Connect returns clients for the cluster in a kubeconfig file.
func Connect(kubeconfig string) (*Clients, error) {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Clients{
		Kubeconfig: kubeconfig, Config: config, Kube: kube,
		Zonewise: versioned.NewForConfigOrDie(config), VPA: vpaclient.NewForConfigOrDie(config),
	}, nil
}

// Kubectl runs kubectl in the root of the checkout. An error holds what it printed.
func (c *Clients) Kubectl(ctx context.Context, stdin string, args ...string) (string, error) {
	cache := filepath.Join(filepath.Dir(c.Kubeconfig), "kubectl-cache")
	kubectl := exec.CommandContext(ctx, Tool("kubectl"), append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", cache}, args...)...)
	var stderr strings.Builder
	kubectl.Dir, kubectl.Stdin, kubectl.Stderr = Root(), strings.NewReader(stdin), &stderr
	out, err := kubectl.Output()
	if err != nil {
		err = fmt.Errorf("kubectl %s: %w: %s%s", strings.Join(args, " "), err, out, stderr.String())
	}
	return string(out), err
}

// KubeconfigFor writes a kubeconfig that holds a service account's token, and returns its path.
func (c *Cluster) KubeconfigFor(ctx context.Context, namespace, account string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: ptr.To[int64](7 * 24 * 3600)}}
	token, err := c.Kube.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, account, request, metav1.CreateOptions{})
	if err != nil {
		return "", err
	}
	return c.writeKubeconfig(account, namespace, token.Status.Token)
}

func (c *Cluster) writeKubeconfig(user, namespace, token string) (string, error) {
	path := c.file(fmt.Sprintf("%s-%s.kubeconfig", user, strings.ToLower(rand.Text()[:6])))
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "zonewise",
		Contexts:       map[string]*clientcmdapi.Context{"zonewise": {Cluster: "zonewise", AuthInfo: user, Namespace: namespace}},
		Clusters:       map[string]*clientcmdapi.Cluster{"zonewise": {Server: c.server, CertificateAuthority: c.caFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{user: {Token: token}},
	}, path)
}

// Node describes a node to add. CPU and Memory default to 8 and 32Gi.
type Node struct {
	Name, Zone  string
	CPU, Memory string
	Labels      map[string]string
	Taints      []corev1.Taint
}

// AddNodes creates ready nodes.
func (c *Clients) AddNodes(ctx context.Context, nodes ...Node) error {
	for _, node := range nodes {
		labels := map[string]string{corev1.LabelHostname: node.Name, corev1.LabelOSStable: "linux"}
		if node.Zone != "" {
			labels[corev1.LabelTopologyZone] = node.Zone
		}
		maps.Copy(labels, node.Labels)
		size := corev1.ResourceList{
			corev1.ResourceCPU:    resource.MustParse(cmp.Or(node.CPU, "8")),
			corev1.ResourceMemory: resource.MustParse(cmp.Or(node.Memory, "32Gi")),
			corev1.ResourcePods:   resource.MustParse("1000"),
		}
		if _, err := c.Kube.CoreV1().Nodes().Create(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node.Name, Labels: labels},
			Spec:       corev1.NodeSpec{Taints: node.Taints},
			Status: corev1.NodeStatus{
				Capacity: size, Allocatable: size,
				Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
			},
		}, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	return nil
}
