apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: Secret
metadata: {name: web-varnish-secret, namespace: shop}
stringData: {secret: unused}
---
apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata: {name: web, namespace: shop}
spec:
  vcl: {configMapName: vcl, entrypointFileName: entrypoint.vcl}
  backend: {selector: {app: nginx}, zoneBalancing: {type: auto}}
  service: {port: 80}
---
apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata: {name: new, namespace: default}
spec:
  vcl: {configMapName: vcl, entrypointFileName: entrypoint.vcl}
  backend: {selector: {app: nginx}}
  service: {port: 80}
---
apiVersion: couchbase.zonewise.io/v1alpha1
kind: CouchbaseCluster
metadata: {name: orders, namespace: shop}
spec:
  serverGroups: [zone-a, zone-b, zone-c]
  servers:
    - {name: data, size: 4, services: [data]}
    - {name: query, size: 2, services: [query], serverGroups: [zone-a, zone-d]}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  namespace: shop
  annotations: {vpa-butler.cloud.sap/main-container: app, vpa-butler.cloud.sap/update-mode: Recreate}
spec:
  selector: {matchLabels: {app: checkout}}
  template:
    metadata: {labels: {app: checkout}}
    spec:
      initContainers:
        - {name: mesh, image: mesh, restartPolicy: Always, resources: {requests: {cpu: 800m, memory: 1Gi}}}
      containers: [{name: app, image: app}, {name: proxy, image: proxy}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ledger
  namespace: shop
  annotations: {vpa-butler.cloud.sap/update-mode: initial}
spec:
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      nodeSelector: {topology.kubernetes.io/zone: zone-a}
      containers: [{name: db, image: db}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: ledger, namespace: shop}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: ledger}
  maxReplicas: 3
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs, namespace: default}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      containers: [{name: shipper, image: shipper}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: training, namespace: shop}
spec:
  selector: {matchLabels: {app: training}}
  template:
    metadata: {labels: {app: training}}
    spec:
      containers: [{name: job, image: job, resources: {limits: {example.com/gpu: 1}}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: search, namespace: shop}
spec:
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers: [{name: app, image: app}]
---
apiVersion: autoscaling.k8s.io/v1
kind: VerticalPodAutoscaler
metadata: {name: tuned, namespace: shop}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: search}
