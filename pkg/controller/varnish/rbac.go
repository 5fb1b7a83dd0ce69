package varnish

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/zonewise/zonewise/pkg/apis/varnish/v1alpha1"
)

// grant is a role of the Varnish pods, with its binding. Without a namespace it is cluster-wide.
type grant struct {
	role, binding component
	namespace     string
	rules         []rbacv1.PolicyRule
}

// grantsFor returns all that the agents may do. While IBM's roles are kept, ours go beside them.
func grantsFor(s *snapshot) []grant {
	vc, keep := s.vc, s.keptRoles
	own := grant{role: role, binding: roleBinding, namespace: vc.Namespace, rules: ownNamespaceRules(vc, s.pods)}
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

// applyGrant binds a role only once it is known to be ours: someone else's could allow anything.
func (c *varnishController) applyGrant(ctx context.Context, owner *clusterOwner, g grant) error {
	vc := owner.Object
	roleMeta, bindingMeta := g.role.metaIn(vc, g.namespace), g.binding.metaIn(vc, g.namespace)
	subjects := []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: vc.Namespace, Name: serviceAccount.name(vc)}}
	ref := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: roleMeta.Name}
	if g.namespace != "" {
		if _, err := c.roles.Apply(ctx, owner, &rbacv1.Role{ObjectMeta: roleMeta, Rules: g.rules}); err != nil {
			return err
		}
		return errorOf(c.roleBindings.Apply(ctx, owner, &rbacv1.RoleBinding{ObjectMeta: bindingMeta, RoleRef: ref, Subjects: subjects}))
	}

	// Inherited, such a label would add our rule to the roles of other people.
	maps.DeleteFunc(roleMeta.Labels, func(key, _ string) bool { return strings.Contains(key, "aggregate-to") })
	if _, err := c.clusterRoles.Apply(ctx, owner, &rbacv1.ClusterRole{ObjectMeta: roleMeta, Rules: g.rules}); err != nil {
		return err
	}
	ref.Kind = "ClusterRole"
	return errorOf(c.clusterRoleBindings.Apply(ctx, owner, &rbacv1.ClusterRoleBinding{ObjectMeta: bindingMeta, RoleRef: ref, Subjects: subjects}))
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
