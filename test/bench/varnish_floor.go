package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// clusterWrites is what the operator wrote for one VarnishCluster.
type clusterWrites struct {
	dependents []dependent
	status     v1alpha1.VarnishClusterStatus
}

type dependent struct {
	kind      schema.GroupVersionResource
	namespace string
	object    runtime.Object
}

func groupClient(kube kubernetes.Interface, kind schema.GroupVersionResource) rest.Interface {
	return map[string]rest.Interface{
		"": kube.CoreV1().RESTClient(), "apps": kube.AppsV1().RESTClient(), "rbac.authorization.k8s.io": kube.RbacV1().RESTClient(),
	}[kind.Group]
}

// readWrites reads back each cluster's objects, without what the server added.
func (r *varnishRun) readWrites(ctx context.Context) ([]clusterWrites, error) {
	byName := map[string][]dependent{}
	for _, kind := range dependentKinds {
		list, err := groupClient(r.Kube, kind).Get().Resource(kind.Resource).Param("labelSelector", v1alpha1.LabelOwner).Do(ctx).Get()
		if err != nil {
			return nil, err
		}
		if err := meta.EachListItem(list, func(object runtime.Object) error {
			head := object.(metav1.Object)
			head.SetUID("")
			head.SetResourceVersion("")
			head.SetManagedFields(nil)
			if service, ok := object.(*corev1.Service); ok && service.Spec.ClusterIP != corev1.ClusterIPNone {
				service.Spec.ClusterIP, service.Spec.ClusterIPs = "", nil
			}
			owner := head.GetLabels()[v1alpha1.LabelOwner]
			byName[owner] = append(byName[owner], dependent{kind, head.GetNamespace(), object})
			return nil
		}); err != nil {
			return nil, err
		}
	}
	written := make([]clusterWrites, len(r.clusters))
	return written, inParallel(ctx, len(written), func(ctx context.Context, i int) error {
		vc, err := r.Zonewise.VarnishV1alpha1().VarnishClusters(r.clusters[i].Namespace).Get(ctx, r.clusters[i].Name, metav1.GetOptions{})
		written[i] = clusterWrites{byName[r.clusters[i].Name], vc.Status}
		return err
	})
}

// replay sends those writes with the operator's credentials, with nothing to read or decide first.
func (r *varnishRun) replay(ctx context.Context, written []clusterWrites) error {
	return inParallel(ctx, len(written), func(ctx context.Context, i int) error {
		for _, d := range written[i].dependents {
			create := groupClient(r.operator.Kube, d.kind).Post().UseProtobufAsDefault().NamespaceIfScoped(d.namespace, d.namespace != "").Resource(d.kind.Resource)
			if err := create.Body(d.object).Do(ctx).Error(); err != nil {
				return err
			}
		}
		vc := r.clusters[i]
		vc.Status = written[i].status
		_, err := r.operator.Zonewise.VarnishV1alpha1().VarnishClusters(vc.Namespace).UpdateStatus(ctx, vc, metav1.UpdateOptions{})
		return err
	})
}
