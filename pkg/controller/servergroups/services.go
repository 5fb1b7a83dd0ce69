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
	"github.com/zonewise/zonewise/pkg/controller"
)

const (
	dataPort    = 11210
	dataTLSPort = 11207
)

func sharedMeta(cluster *v1alpha1.CouchbaseCluster, suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: cluster.Namespace, Name: cluster.Name + suffix, OwnerReferences: ownedBy(cluster),
		Labels: labels.Merge(cluster.Selector(), labels.Set{v1alpha1.LabelClusterUID: string(cluster.UID)}),
	}
}

// syncServices keeps the Service that gives members their names, and the one from whose SRV
// records clients find the data members.
func (s *syncContext) syncServices(ctx context.Context) controller.Errors {
	names := newService(s.Cluster, "", port("admin", couchbase.AdminPort), port("admin-tls", couchbase.AdminTLSPort))
	// A node must resolve its own name before it can join, and so before it can be ready.
	names.Spec.PublishNotReadyAddresses = true

	// A record for a node that is not a member would send clients where there is no data.
	clients := newService(s.Cluster, "-srv", port("couchbase", dataPort), port("couchbases", dataTLSPort))
	clients.Spec.Selector[v1alpha1.LabelServicePrefix+string(v1alpha1.ServiceData)] = "enabled"

	_, namesErr := s.services.Apply(ctx, s.owner, names)
	_, clientsErr := s.services.Apply(ctx, s.owner, clients)
	return controller.Errors{namesErr, clientsErr}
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

// syncBudget allows no eviction but of the pods that are labelled evictable. A drain evicts within
// milliseconds of its cordon, so a budget with room would let a pod go before its data is handed over.
func (s *syncContext) syncBudget(ctx context.Context) error {
	_, err := s.budgets.Apply(ctx, s.owner, &policyv1.PodDisruptionBudget{
		ObjectMeta: sharedMeta(s.Cluster, "-pdb"),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: s.Cluster.Selector(), MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: v1alpha1.LabelEvictable, Operator: metav1.LabelSelectorOpDoesNotExist},
			}},
			MinAvailable: new(intstr.FromInt32(minAvailable(&s.Cluster.Status))),
		},
	})
	return err
}

func mergeBudget(live, desired *policyv1.PodDisruptionBudget) { live.Spec = *desired.Spec.DeepCopy() }

// minAvailable counts every member whose pod may be ready. A percentage would need a scale subresource.
func minAvailable(status *v1alpha1.CouchbaseClusterStatus) (count int32) {
	for _, m := range status.Members {
		if m.Phase != v1alpha1.MemberPending {
			count++
		}
	}
	return max(count, status.Size)
}
