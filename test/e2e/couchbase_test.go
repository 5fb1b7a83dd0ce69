//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/zonewise/zonewise/internal/couchbase/membership"
	"github.com/zonewise/zonewise/internal/topology"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
	"github.com/zonewise/zonewise/test/framework"
	"github.com/zonewise/zonewise/test/framework/kubelet"
)

var couchbaseImage = flag.String("couchbase-image", "", "an image of Couchbase Server Enterprise Edition; the default is the simulator")

// The query members' state is in an emptyDir, which outlasts a power cut and not an eviction.
const couchbaseManifest = `
apiVersion: couchbase.zonewise.io/v1alpha1
kind: CouchbaseCluster
metadata: {name: db}
spec:
  image: %[1]s
  serverGroups: [%[2]s]
  cluster: {autoFailoverTimeout: 10s, indexer: {storageMode: plasma, numReplica: 1}}
  volumeClaimTemplates: [{metadata: {name: disk}, spec: {storageClassName: %[3]s, resources: {requests: {storage: 1Gi}}}}]
  servers:
    - name: data
      size: 4
      services: [data, index]
      volumeMounts: {default: disk}
      env:
        - &hub {name: SIM_HUB, value: "hub:8091"}
        - &domain {name: SIM_DOMAIN, value: db.%[3]s.svc}
        - &zone {name: SIM_ZONE, valueFrom: {fieldRef: {fieldPath: "metadata.labels['zonewise.io/server-group']"}}}
    - {name: query, size: 2, services: [query], env: [*hub, *domain, *zone, {name: SIM_EMPTYDIR, value: "true"}]}
`

const hubManifest = `
apiVersion: v1
kind: Pod
metadata: {name: hub, labels: {app: hub}}
spec:
  nodeName: %s
  securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
  containers:
    - name: hub
      image: %s
      args: [hub]
      readinessProbe: {tcpSocket: {port: 8091}, periodSeconds: 1}
      securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
---
apiVersion: v1
kind: Service
metadata: {name: hub}
spec: {selector: {app: hub}, ports: [{port: 8091}]}
`

// database is a CouchbaseCluster named db, on the simulator or on the real server.
type database struct {
	*framework.Fixture
	// zoneOf holds the zone of each node.
	zoneOf map[string]string
	// documents counts those written so far.
	documents int
}

func TestCouchbase(t *testing.T) {
	d := &database{Fixture: newFixture(t), zoneOf: map[string]string{}}
	for _, node := range framework.Must(c.Kube.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{}))(t).Items {
		if zone := topology.Zone(node.Labels); zone != "" {
			d.zoneOf[node.Name] = zone
		}
	}
	zones := slices.Compact(slices.Sorted(maps.Values(d.zoneOf)))
	if len(zones) < 3 {
		t.Fatalf("the cluster needs three zones, and has %v", zones)
	}

	image := *couchbaseImage
	if image == "" {
		image = *testImage
		d.startHub(d.nodesIn(zones[2])[0])
	}
	nodes := []string{d.nodesIn(zones[0])[0], d.nodesIn(zones[1])[0], d.nodesIn(zones[2])[0]}
	d.addLocalVolumes(nodes[0], nodes[0], nodes[1], nodes[2])
	d.Apply(fmt.Sprintf(couchbaseManifest, image, strings.Join(zones[:3], ", "), d.Namespace))
	members := d.awaitWhole("2/1/1 0/1/1")
	d.createBucketAndIndex()
	d.checkData()
	d.awaitReason(v1alpha1.ConditionSurvivesZoneLoss, membership.ReasonRedundant)
	d.holdSteady(time.Minute)

	// The second zone has a member of each class. The operator's own node may be among those that go.
	var restores []func()
	for _, node := range d.nodesIn(zones[1]) {
		restores = append(restores, cutPower(t, node))
	}
	start := time.Now()
	d.awaitReason(v1alpha1.ConditionReady, membership.ReasonZoneLost)
	d.await(func(db *v1alpha1.CouchbaseCluster) error {
		for _, m := range db.Status.Members {
			if (m.Group == zones[1]) != (m.Health == v1alpha1.HealthFailedOver) {
				return fmt.Errorf("%s in %s is %s", m.Name, m.Group, m.Health)
			}
		}
		return nil
	})
	t.Logf("%s was reported lost and failed over after %s", zones[1], time.Since(start).Round(time.Second))
	d.checkData()
	for _, restore := range restores {
		restore()
	}
	start = time.Now()
	if after := d.awaitWhole("2/1/1 0/1/1"); !maps.Equal(after, members) {
		t.Errorf("the members were %v, and are %v", members, after)
	}
	t.Logf("it was recovered %s after its return", time.Since(start).Round(time.Second))
	d.checkData()

	for _, node := range nodes {
		d.drain(node)
	}
	d.awaitWhole("2/1/1 0/1/1")
	d.checkData()

	d.Kubectl("patch", "couchbasecluster/db", "--type=json", "-p", `[{"op": "replace", "path": "/spec/servers/0/size", "value": 3}]`)
	d.awaitWhole("1/1/1 0/1/1")
	d.checkData()
}

// holdSteady fails if status changes at all while the operator reads the cluster several times.
func (d *database) holdSteady(duration time.Duration) {
	d.Helper()
	clusters := c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(d.Namespace)
	var version string
	d.await(func(db *v1alpha1.CouchbaseCluster) error {
		// The record of the last rebalance goes once the operator has seen the new bucket.
		if version = db.ResourceVersion; db.Status.LastRebalance != nil {
			return errors.New("the operator has not seen the bucket")
		}
		return hasReason(db, v1alpha1.ConditionReady, membership.ReasonReady)
	})
	changes := framework.Must(clusters.Watch(d.Context(), metav1.ListOptions{ResourceVersion: version}))(d)
	defer changes.Stop()
	select {
	case change := <-changes.ResultChan():
		d.Fatalf("a cluster that nobody touched changed: %+v", change.Object)
	case <-time.After(duration):
	}
}

// drain reads the data while the node's members have nowhere to go, as their volumes are there.
// It leaves other pods alone, among them the simulator's hub.
func (d *database) drain(node string) {
	d.Helper()
	uncordon := func() { framework.Must(c.Kubectl(context.Background(), "", "uncordon", node))(d) }
	d.Cleanup(uncordon)
	start := time.Now()
	d.Kubectl("drain", node, "--delete-emptydir-data", "--timeout=15m", "--pod-selector="+v1alpha1.LabelCluster+"=db")
	d.Logf("%s was drained in %s", node, time.Since(start).Round(time.Second))
	d.checkData()
	uncordon()
}

func (d *database) nodesIn(zone string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(d.zoneOf)), func(node string) bool { return d.zoneOf[node] != zone })
}

// startHub runs the simulation that the members' pods share, and asks for its verdict when the test ends.
func (d *database) startHub(node string) {
	d.Apply(fmt.Sprintf(hubManifest, node, *testImage))
	d.Kubectl("wait", "--timeout=3m", "--for=condition=Ready", "pod/hub")
	d.Cleanup(func() {
		var violations []string
		verdict := c.Kube.CoreV1().Pods(d.Namespace).ProxyGet("http", "hub", "8091", "/violations/db."+d.Namespace+".svc", nil)
		framework.Check(d, json.Unmarshal(framework.Must(verdict.DoRaw(context.Background()))(d), &violations))
		if len(violations) > 0 {
			d.Errorf("the simulator saw violations:\n%s", strings.Join(violations, "\n"))
		}
	})
}

// await has the patience for a real server's image to be pulled, and for its rebalances.
func (d *database) await(check func(*v1alpha1.CouchbaseCluster) error) {
	d.Helper()
	patience := 3 * time.Minute
	if *couchbaseImage != "" {
		patience = 15 * time.Minute
	}
	var db *v1alpha1.CouchbaseCluster
	var err error
	if wait.PollUntilContextTimeout(d.Context(), time.Second, patience, true, func(context.Context) (bool, error) {
		if db, err = c.Zonewise.CouchbaseV1alpha1().CouchbaseClusters(d.Namespace).Get(d.Context(), "db", metav1.GetOptions{}); err == nil {
			err = check(db)
		}
		return err == nil, nil
	}) != nil {
		d.Fatalf("gave up waiting: %v\n%+v", err, db.Status)
	}
}

func hasReason(db *v1alpha1.CouchbaseCluster, kind, reason string) error {
	return framework.HasCondition(db.Status.Conditions, db.Generation, kind, reason)
}

func (d *database) awaitReason(kind, reason string) {
	d.Helper()
	d.await(func(db *v1alpha1.CouchbaseCluster) error { return hasReason(db, kind, reason) })
}

// awaitWhole waits until each member is ready on a node of its group, and returns their pods' UIDs.
func (d *database) awaitWhole(spread string) map[string]types.UID {
	d.Helper()
	var uids map[string]types.UID
	d.await(func(db *v1alpha1.CouchbaseCluster) error {
		pods := d.Pods(v1alpha1.LabelCluster)
		if db.Status.Spread != spread || len(pods) != int(db.Status.Size) {
			return fmt.Errorf("%d pods are spread %q, want %q", len(pods), db.Status.Spread, spread)
		}
		uids = map[string]types.UID{}
		for _, pod := range pods {
			if group := pod.Labels[v1alpha1.LabelGroup]; !kubelet.IsReady(&pod) || d.zoneOf[pod.Spec.NodeName] != group {
				return fmt.Errorf("%s of %s is not ready there, on node %q", pod.Name, group, pod.Spec.NodeName)
			}
			uids[pod.Name] = pod.UID
		}
		return hasReason(db, v1alpha1.ConditionReady, membership.ReasonReady)
	})
	return uids
}
