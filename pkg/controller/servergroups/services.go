package servergroups

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/pkg/apis/couchbase/v1alpha1"
)

const (
	// labelUID holds the cluster's UID on its Services and its budget.
	labelUID = "zonewise.io/cluster-uid"

	dataPort    = 11210
	dataTLSPort = 11207
)

func sharedMeta(cluster *v1alpha1.CouchbaseCluster, suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: cluster.Namespace, Name: cluster.Name + suffix, OwnerReferences: ownedBy(cluster),
		Labels: labels.Merge(cluster.Selector(), labels.Set{labelUID: string(cluster.UID)}),
	}
}

// keepServices keeps the Service that gives members their names, and the one from whose SRV
// records clients find the data members.
func (p *pass) keepServices(ctx context.Context) []error {
	names := newService(p.Cluster, "", port("admin", couchbase.AdminPort), port("admin-tls", couchbase.AdminTLSPort))
	// A node must resolve its own name before it can join, and so before it can be ready.
	names.Spec.PublishNotReadyAddresses = true

	// A record for a node that is not a member would send clients where there is no data.
	clients := newService(p.Cluster, "-srv", port("couchbase", dataPort), port("couchbases", dataTLSPort))
	clients.Spec.Selector[v1alpha1.LabelServicePrefix+string(v1alpha1.ServiceData)] = "enabled"

	_, namesErr := p.services.Apply(ctx, names)
	_, clientsErr := p.services.Apply(ctx, clients)
	return []error{namesErr, clientsErr}
}

func newService(cluster *v1alpha1.CouchbaseCluster, suffix string, ports ...corev1.ServicePort) *corev1.Service {
	return &corev1.Service{ObjectMeta: sharedMeta(cluster, suffix), Spec: corev1.ServiceSpec{
		Type: corev1.ServiceTypeClusterIP, ClusterIP: corev1.ClusterIPNone, Selector: cluster.Selector(), Ports: ports,
	}}
}

func port(name string, number int32) corev1.ServicePort {
	return corev1.ServicePort{Name: name, Protocol: corev1.ProtocolTCP, Port: number, TargetPort: intstr.FromInt32(number)}
}

// mergeService relies on the API server to fill a headless Service's other fields in again.
func mergeService(live, desired *corev1.Service) { live.Spec = *desired.Spec.DeepCopy() }

func (p *pass) keepBudget(ctx context.Context) error {
	_, err := p.budgets.Apply(ctx, &policyv1.PodDisruptionBudget{
		ObjectMeta: sharedMeta(p.Cluster, "-pdb"),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:     &metav1.LabelSelector{MatchLabels: p.Cluster.Selector()},
			MinAvailable: new(intstr.FromInt32(minAvailable(&p.Cluster.Status))),
		},
	})
	return err
}

// minAvailable lets one pod be evicted at a time, and none while a pod without volumes has
// the only copy of some data.
func minAvailable(status *v1alpha1.CouchbaseClusterStatus) int32 {
	active, spare := int32(0), int32(1)
	for _, m := range status.Members {
		if m.Phase != v1alpha1.MemberActive {
			continue
		}
		active++
		if len(m.Volumes) == 0 && status.Redundancy != nil && status.Redundancy.SoleCopiesByMember[m.Name] > 0 {
			spare = 0
		}
	}
	return max(active, status.Size) - spare
}
