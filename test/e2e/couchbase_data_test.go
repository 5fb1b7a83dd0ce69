//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
)

const documentsPerStep = 200

// The kubelet makes the directory of a hostPath, which a local volume needs to find there.
const (
	directoryManifest = `
apiVersion: v1
kind: Pod
metadata: {name: %[1]s}
spec:
  nodeName: %[2]s
  containers: [{name: idle, image: %[3]s, command: [/toolbox, serve], volumeMounts: [{name: disk, mountPath: /disk}]}]
  volumes: [{name: disk, hostPath: {path: /var/lib/zonewise-e2e/%[1]s, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s, labels: {e2e: %[4]s}}
spec:
  storageClassName: %[4]s
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /var/lib/zonewise-e2e/%[1]s}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[2]s]}]}]}}
---`
	storageClassManifest = `
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: %[1]s, labels: {e2e: %[1]s}}
provisioner: kubernetes.io/no-provisioner
volumeBindingMode: WaitForFirstConsumer
`
)

// addLocalVolumes makes a storage class of the namespace's name, with a volume for each entry of nodes.
func (d *database) addLocalVolumes(nodes ...string) {
	var manifests string
	for i, node := range nodes {
		manifests += fmt.Sprintf(directoryManifest, fmt.Sprint(d.Namespace, "-", i), node, *testImage, d.Namespace)
	}
	privileged := c.NewFixture(d.T)
	privileged.Apply(manifests + fmt.Sprintf(storageClassManifest, d.Namespace))
	d.Cleanup(func() {
		framework.Must(c.Kubectl(context.Background(), "", "delete", "pv,storageclass", "-l", "e2e="+d.Namespace, "--wait=false"))(d)
	})
	privileged.Kubectl("wait", "--timeout=3m", "--for=condition=Ready", "pods", "--all")
	privileged.Kubectl("delete", "namespace", privileged.Namespace, "--wait=false")
}

// restCall calls Couchbase's REST API as the administrator.
type restCall func(method, path string, form url.Values) ([]byte, error)

// withCouchbase calls use, through a port-forward to a healthy data member, until it succeeds.
// The API server's proxy would drop the credentials.
func (d *database) withCouchbase(use func(restCall) error) {
	d.Helper()
	secret := framework.Must(c.Kube.CoreV1().Secrets(d.Namespace).Get(d.Context(), "db-admin", metav1.GetOptions{}))(d)
	d.await(func(db *v1alpha1.CouchbaseCluster) error {
		i := slices.IndexFunc(db.Status.Members, func(m v1alpha1.Member) bool {
			return m.Health == v1alpha1.HealthHealthy && m.Runs(v1alpha1.ServiceData)
		})
		if i < 0 {
			return errors.New("no data member is healthy")
		}
		address, stop, err := d.forward(db.Status.Members[i].Name)
		if err != nil {
			return err
		}
		defer stop()
		return use(func(method, path string, form url.Values) ([]byte, error) {
			request := framework.Must(http.NewRequestWithContext(d.Context(), method, "http://"+address+path, strings.NewReader(form.Encode())))(d)
			request.SetBasicAuth(string(secret.Data["username"]), string(secret.Data["password"]))
			request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return nil, err
			}
			defer response.Body.Close()
			reply, err := io.ReadAll(response.Body)
			if response.StatusCode >= http.StatusBadRequest {
				err = fmt.Errorf("%s %s: %s %s", method, path, response.Status, reply)
			}
			return reply, err
		})
	})
}

func (d *database) forward(pod string) (address string, stop func(), err error) {
	kubectl := exec.CommandContext(d.Context(), framework.Tool("kubectl"), "--kubeconfig", c.Kubeconfig, "-n", d.Namespace, "port-forward", "--address=127.0.0.1", pod, ":8091")
	out := bufio.NewReader(framework.Must(kubectl.StdoutPipe())(d))
	framework.Check(d, kubectl.Start())
	stop = func() { _, _ = kubectl.Process.Kill(), kubectl.Wait() } // it ends in no other way
	line, err := out.ReadString('\n')
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("port-forward to %s: %w", pod, err)
	}
	go io.Copy(io.Discard, out) //nolint:errcheck // it logs each connection, and must not block
	return regexp.MustCompile(`127\S+`).FindString(line), stop, nil
}

func (d *database) createBucketAndIndex() {
	d.Helper()
	for _, request := range []struct {
		path string
		form url.Values
	}{
		{"/pools/default/buckets", url.Values{"name": {"orders"}, "ramQuota": {"100"}, "replicaNumber": {"1"}, "storageBackend": {"couchstore"}}},
		{"/_p/query/query/service", url.Values{"statement": {"CREATE INDEX by_number ON orders(n)"}}},
	} {
		d.withCouchbase(func(call restCall) error {
			if reply, err := call(http.MethodPost, request.path, request.form); !strings.Contains(string(reply), "already exists") {
				return err
			}
			return nil
		})
	}
}

// checkData writes more documents, and reads back all that were ever written, and the index.
func (d *database) checkData() {
	d.Helper()
	path := func(i int) string { return fmt.Sprint("/pools/default/buckets/orders/docs/order-", i) }
	d.withCouchbase(func(call restCall) error {
		for i := d.documents; i < d.documents+documentsPerStep; i++ {
			if _, err := call(http.MethodPost, path(i), url.Values{"value": {fmt.Sprintf(`{"n":%d}`, i)}}); err != nil {
				return err
			}
		}
		for i := range d.documents + documentsPerStep {
			reply, err := call(http.MethodGet, path(i), nil)
			if err != nil {
				return err
			}
			var document struct{ JSON string }
			if json.Unmarshal(reply, &document) != nil || document.JSON != fmt.Sprintf(`{"n":%d}`, i) {
				return fmt.Errorf("%s is %s", path(i), reply)
			}
		}
		reply, err := call(http.MethodGet, "/indexStatus", nil)
		return errors.Join(err, framework.Contains(string(reply), "by_number"))
	})
	d.documents += documentsPerStep
}
