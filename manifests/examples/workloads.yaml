# Three ordinary workloads. Each gets a VerticalPodAutoscaler without asking for one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
  annotations:
    # Optional: three quarters of the pod's cap go to this container.
    vpa-butler.cloud.sap/main-container: app
spec:
  replicas: 2
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      containers:
        - name: app
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 100m, memory: 64Mi}
        - name: proxy
          image: busybox:1.37
          command: [sleep, infinity]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: ledger
  annotations:
    # Optional: apply recommendations to new pods, and evict none.
    vpa-butler.cloud.sap/update-mode: Initial
spec:
  serviceName: ledger
  selector:
    matchLabels: {app: ledger}
  template:
    metadata:
      labels: {app: ledger}
    spec:
      containers:
        - name: db
          image: busybox:1.37
          command: [sleep, infinity]
---
# Its cap comes from its smallest node, since it must fit them all.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: log-shipper
spec:
  selector:
    matchLabels: {app: log-shipper}
  template:
    metadata:
      labels: {app: log-shipper}
    spec:
      containers:
        - name: shipper
          image: busybox:1.37
          command: [sleep, infinity]
