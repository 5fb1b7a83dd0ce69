# The operator may grant Varnish pods only what it holds itself: it has neither escalate nor bind.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zonewise-varnish
rules:
  # patch sets the annotation by which a restored cluster is known, and releases the finalizers of IBM's operator.
  - apiGroups: [caching.ibm.com]
    resources: [varnishclusters]
    verbs: [get, list, watch, patch]
  # finalizers is what some distributions ask of whoever sets an owner reference.
  - apiGroups: [caching.ibm.com]
    resources: [varnishclusters/status, varnishclusters/finalizers]
    verbs: [update]
  # patch keeps the user's labels current; delete is for DelayedRollingUpdate.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  # Those distributions also ask for delete to put a removed owner reference back.
  - apiGroups: [""]
    resources: [services, configmaps, secrets, serviceaccounts]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings, clusterroles, clusterrolebindings]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [monitoring.coreos.com]
    resources: [servicemonitors]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: zonewise-varnish
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonewise-varnish}
subjects:
  - {kind: ServiceAccount, name: zonewise, namespace: zonewise-system}
