apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zonewise-vpa
rules:
  - apiGroups: [autoscaling.k8s.io]
    resources: [verticalpodautoscalers]
    verbs: [list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets]
    verbs: [list, watch]
  # Namespaces hold defaults, and LimitRanges bound the caps.
  - apiGroups: [""]
    resources: [namespaces, limitranges]
    verbs: [list, watch]
  # A resource that an HPA scales on is left alone.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  # A RuntimeClass adds overhead and node constraints to its pods.
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [list, watch]
  # A VarnishCluster's annotations configure the VPA of its StatefulSet.
  - apiGroups: [caching.ibm.com]
    resources: [varnishclusters]
    verbs: [list, watch]
  # The CRD says which update modes the installed VPA accepts.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [verticalpodautoscalers.autoscaling.k8s.io]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: zonewise-vpa
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonewise-vpa}
subjects:
  - {kind: ServiceAccount, name: zonewise, namespace: zonewise-system}
---
# The loop publishes its flags for the plugin, which anyone may use.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: zonewise-vpa-flags-writer
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [zonewise-vpa]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: zonewise-vpa-flags-writer
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: zonewise-vpa-flags-writer}
subjects:
  - {kind: ServiceAccount, name: zonewise, namespace: zonewise-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: zonewise-vpa-flags-reader
  namespace: kube-public
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [zonewise-vpa]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: zonewise-vpa-flags-reader
  namespace: kube-public
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: zonewise-vpa-flags-reader}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
