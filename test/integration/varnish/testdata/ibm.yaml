# Objects like those that IBM's operator makes for a cluster named web. UID and NAMESPACE are filled in.
apiVersion: v1
kind: List
items:
  - apiVersion: apps/v1
    kind: StatefulSet
    metadata:
      name: web-varnish
      labels: &pod {team: shop, varnish-owner: web, varnish-uid: UID, varnish-component: varnish}
      ownerReferences: &owner
        - {apiVersion: caching.ibm.com/v1alpha1, kind: VarnishCluster, name: web, uid: UID, controller: true, blockOwnerDeletion: true}
    spec:
      replicas: 2
      serviceName: web-headless-service
      podManagementPolicy: Parallel
      updateStrategy: {type: OnDelete}
      selector: {matchLabels: *pod}
      template:
        metadata: {labels: *pod}
        spec:
          serviceAccountName: web-varnish-serviceaccount
          containers:
            - {name: varnish, image: "ibmcom/varnish:0.35.0"}
            - {name: metrics-exporter, image: "ibmcom/varnish-metrics-exporter:0.35.0"}
            - {name: varnish-controller, image: "ibmcom/varnish-controller:0.35.0"}
  - apiVersion: v1
    kind: Service
    metadata:
      name: web
      labels: {<<: *pod, varnish-component: cache-service}
      ownerReferences: *owner
    spec:
      selector: *pod
      ports: [{name: varnish, port: 80, targetPort: varnish}]
  - apiVersion: v1
    kind: Secret
    metadata:
      name: web-varnish-secret
      labels: {<<: *pod, varnish-component: secret}
      ownerReferences: *owner
    data: {secret: AP8A/wD/}
  - apiVersion: v1
    kind: ServiceAccount
    metadata:
      name: web-varnish-serviceaccount
      labels: {<<: *pod, varnish-component: serviceaccount}
      ownerReferences: *owner
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: Role
    metadata:
      name: web-varnish-role
      labels: {<<: *pod, varnish-component: role}
      ownerReferences: *owner
    rules:
      - {apiGroups: [""], resources: [endpoints], verbs: [list, watch]}
      - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: RoleBinding
    metadata:
      name: web-varnish-rolebinding
      labels: {<<: *pod, varnish-component: rolebinding}
      ownerReferences: *owner
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: web-varnish-role}
    subjects: &account [{kind: ServiceAccount, name: web-varnish-serviceaccount, namespace: NAMESPACE}]
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: web-varnish-clusterrole-NAMESPACE
      labels: {<<: *pod, varnish-component: clusterrole}
      annotations: &cluster {varnish-cluster-name: web, varnish-cluster-namespace: NAMESPACE}
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
      - {apiGroups: [caching.ibm.com], resources: [varnishclusters], verbs: [list, watch]}
      - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, update]}
      - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get, list, watch]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: web-varnish-clusterrolebinding-NAMESPACE
      labels: {<<: *pod, varnish-component: clusterrolebinding}
      annotations: *cluster
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: web-varnish-clusterrole-NAMESPACE}
    subjects: *account
