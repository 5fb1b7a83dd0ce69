package varnish

import (
	"cmp"
	"context"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/client-go/tools/cache"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
	"github.com/zonewise/zonewise/pkg/controller"
)

// snapshot is all that one decision rests on. What does not exist is nil.
type snapshot struct {
	vc     *v1alpha1.VarnishCluster
	images images
	now    time.Time

	// statefulSet is also nil if it is someone else's.
	statefulSet *appsv1.StatefulSet
	// podLabels select the Varnish pods. They hold the UID of an earlier cluster if we have
	// adopted its StatefulSet, whose selector cannot change.
	podLabels map[string]string
	// pods are in the order of their ordinals. orphans have the name of one, and an earlier UID.
	pods, orphans []*corev1.Pod

	configMap *corev1.ConfigMap
	// ownConfigMaps are all that name the cluster as an owner.
	ownConfigMaps []*corev1.ConfigMap
	// backup is ours of the VCL. If configMap is missing, deleted may be its last state, and
	// restoreAt is when its author has had the time to create it again.
	backup, deleted *corev1.ConfigMap
	restoreAt       time.Time
	inventory       controller.Inventory
	restored        bool

	secrets   []secretUse
	keptRoles keptRoles
	// services are those in the namespace that might select a pod by its inherited labels.
	services []*corev1.Service
	// backendPort is a guess if portProblem is set.
	backendPort intstr.IntOrString
	portProblem error
}

func (c *varnishController) readSnapshot(ctx context.Context, owner *clusterOwner) (s *snapshot, err error) {
	vc := owner.Object
	key := cache.MetaObjectToName(vc).String()
	s = &snapshot{
		vc: vc, images: c.images, now: time.Now(), podLabels: vc.PodLabels(), secrets: secretUses(vc),
		ownConfigMaps: c.configMaps.Cache.ByIndex(ownerIndex, key), services: c.allServices.List(vc.Namespace),
	}

	pods := c.pods.Cache.ByIndex(ownerIndex, key)
	set, cached := c.statefulSets.Cache.Get(vc.Namespace, statefulSet.name(vc))
	if !cached && len(pods) > 0 {
		// It may only have lost its label, and the template must not change over that.
		if set, err = c.statefulSets.Get(ctx, vc.Namespace, statefulSet.name(vc)); err != nil {
			return nil, err
		}
	}
	if set != nil && c.statefulSets.Owns(owner, set, new(statefulSet.meta(vc))) {
		s.statefulSet = set
		s.podLabels[v1alpha1.LabelUID] = cmp.Or(set.Spec.Selector.MatchLabels[v1alpha1.LabelUID], string(vc.UID))
	}
	s.pods, s.orphans = podsOf(vc, s.podLabels, pods)
	s.keptRoles = c.keepsIBMRoles(vc, s.pods)

	if s.configMap, err = c.configMaps.Find(ctx, vc.Namespace, vc.Spec.VCL.ConfigMapName); err != nil {
		return nil, err
	}
	c.readPastVCL(owner, s)
	for i := range s.secrets {
		use := &s.secrets[i]
		if use.live, err = c.secrets.Find(ctx, vc.Namespace, use.meta.Name); err != nil {
			return nil, err
		}
		use.ours = use.live != nil && c.secrets.Owns(owner, use.live, &use.meta)
	}

	if s.backendPort, s.portProblem = c.backends.port(ctx, vc); s.portProblem != nil {
		// The last known port is the best guess, and a quiet one.
		s.backendPort = intstr.FromInt32(vc.Spec.Service.Port)
		if live, exists := c.services.Cache.Get(vc.Namespace, noCacheService.name(vc)); exists && len(live.Spec.Ports) > 0 {
			s.backendPort = live.Spec.Ports[0].TargetPort
		}
	}
	return s, nil
}

func (c *varnishController) readPastVCL(owner *clusterOwner, s *snapshot) {
	key := cache.MetaObjectToName(s.vc)
	s.inventory, s.restored = controller.InventoryOf(s.vc)
	if s.configMap != nil {
		c.deletedVCL.forgetBefore(key, s.configMap)
		return
	}
	deletion := c.deletedVCL.notice(key)
	// The file that replaces a cluster may hold its ConfigMap further down.
	s.deleted, s.restoreAt = deletion.configMap, slices.MaxFunc([]time.Time{deletion.noticed, s.vc.CreationTimestamp.Time}, time.Time.Compare).Add(c.restoreDelay)
	if backup, exists := c.configMaps.Cache.Get(key.Namespace, vclBackup.name(s.vc)); exists && c.configMaps.Owns(owner, backup, new(vclBackup.ownerlessMeta(s.vc, key.Namespace))) {
		s.backup = backup
	}
}
