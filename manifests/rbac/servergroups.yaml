apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zonewise-servergroups
rules:
  # patch sets the annotation by which a restored cluster is known.
  - apiGroups: [couchbase.zonewise.io]
    resources: [couchbaseclusters]
    verbs: [get, list, watch, patch]
  # finalizers is what some distributions ask of whoever sets an owner reference.
  - apiGroups: [couchbase.zonewise.io]
    resources: [couchbaseclusters/status, couchbaseclusters/finalizers]
    verbs: [update]
  # patch keeps labels and annotations current, and grows claims.
  - apiGroups: [""]
    resources: [pods, persistentvolumeclaims]
    verbs: [get, list, watch, create, patch, delete]
  # Whether a claim can grow in place.
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses]
    verbs: [get]
  # The readiness gate.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # Secrets are read by name and never listed. patch follows spec.deletionPolicy; those
  # distributions ask for delete to change an owner reference.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch, delete]
  - apiGroups: [""]
    resources: [services]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: zonewise-servergroups
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonewise-servergroups}
subjects:
  - {kind: ServiceAccount, name: zonewise, namespace: zonewise-system}
