package varnish

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// grant is a role of the Varnish pods, with its binding. Without a namespace it is cluster-wide.
type grant struct {
	role, binding component
	namespace     string
	rules         []rbacv1.PolicyRule
}

// grantsFor returns all that the agents may do. While IBM's roles are kept, ours go beside them.
func grantsFor(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod, keep keptRoles) []grant {
	own := grant{role: role, binding: roleBinding, namespace: vc.Namespace, rules: ownNamespaceRules(vc, pods)}
	if keep.role {
		own.role, own.binding = extraRole, extraRoleBinding
	}
	grants := []grant{own}
	if !keep.clusterRole {
		grants = append(grants, grant{role: clusterRole, binding: clusterRoleBinding, rules: []rbacv1.PolicyRule{watching("", "nodes")}})
	}
	for _, namespace := range vc.BackendNamespaces() {
		if namespace != vc.Namespace {
			grants = append(grants, grant{role: extraRole, binding: extraRoleBinding, namespace: namespace, rules: []rbacv1.PolicyRule{watching("", "pods")}})
		}
	}
	return grants
}

func ownNamespaceRules(vc *v1alpha1.VarnishCluster, pods []*corev1.Pod) []rbacv1.PolicyRule {
	rules := []rbacv1.PolicyRule{
		watching("", "pods"),
		watching("", "configmaps", vc.Spec.VCL.ConfigMapName),
		watching(v1alpha1.SchemeGroupVersion.Group, v1alpha1.VarnishClusterResource.Resource, vc.Name),
		{APIGroups: []string{""}, Resources: []string{"events"}, Verbs: []string{"create", "patch"}},
	}
	var names []string
	for ordinal := range replicas(vc) {
		names = append(names, fmt.Sprintf("%s-%d", statefulSet.name(vc), ordinal))
	}
	for _, pod := range pods {
		names = append(names, pod.Name) // those that a scale-down is still draining
	}
	// A rule without names would cover every pod.
	if slices.Sort(names); len(names) > 0 {
		rules = append(rules, rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"patch"}, ResourceNames: slices.Compact(names)})
	}
	return rules
}

func watching(group, resource string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"list", "watch"}, ResourceNames: names}
}

// syncGrants binds a role only once it is known to be ours: someone else's could allow anything.
func (c *loop) syncGrants(ctx context.Context, o *observed, grants []grant) {
	vc := o.vc
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: vc.Namespace, Name: serviceAccount.name(vc)}}
	for _, g := range grants {
		if !o.ok(c.applyRole(ctx, g.role.metaIn(vc, g.namespace), g.rules)) {
			continue
		}
		var err error
		meta, ref := g.binding.metaIn(vc, g.namespace), rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: g.role.name(vc)}
		if g.namespace != "" {
			_, err = c.roleBindings.Apply(ctx, &rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects})
		} else {
			ref.Kind = "ClusterRole"
			_, err = c.clusterRoleBindings.Apply(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: meta, RoleRef: ref, Subjects: subjects})
		}
		o.ok(err)
	}
}

func (c *loop) applyRole(ctx context.Context, meta metav1.ObjectMeta, rules []rbacv1.PolicyRule) (err error) {
	if meta.Namespace != "" {
		_, err = c.roles.Apply(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules})
		return err
	}
	// Inherited, such a label would add our rule to the roles of other people.
	maps.DeleteFunc(meta.Labels, func(key, _ string) bool { return strings.Contains(key, "aggregate-to") })
	_, err = c.clusterRoles.Apply(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: rules})
	return err
}

// mergeAccount leaves the lists of Secrets, which some platforms fill in.
func mergeAccount(live, desired *corev1.ServiceAccount) {
	live.AutomountServiceAccountToken = desired.AutomountServiceAccountToken
}

func mergeRole(live, desired *rbacv1.Role) { live.Rules = desired.Rules }

func mergeClusterRole(live, desired *rbacv1.ClusterRole) {
	live.Rules, live.AggregationRule = desired.Rules, desired.AggregationRule
}

func mergeRoleBinding(live, desired *rbacv1.RoleBinding) {
	live.RoleRef, live.Subjects = desired.RoleRef, desired.Subjects
}

func mergeClusterRoleBinding(live, desired *rbacv1.ClusterRoleBinding) {
	live.RoleRef, live.Subjects = desired.RoleRef, desired.Subjects
}
