apiVersion: v1
kind: Namespace
metadata:
  name: zonewise-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: zonewise
  namespace: zonewise-system
---
# What the process needs whichever loops it runs. Each loop has a ClusterRole of its own.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: zonewise
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: zonewise
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: zonewise}
subjects:
  - {kind: ServiceAccount, name: zonewise, namespace: zonewise-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: zonewise
  namespace: zonewise-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # The operator reads its own pod to learn which image holds the agent.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: zonewise
  namespace: zonewise-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: zonewise}
subjects:
  - {kind: ServiceAccount, name: zonewise, namespace: zonewise-system}
