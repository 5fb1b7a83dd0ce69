apiVersion: apps/v1
kind: Deployment
metadata:
  name: zonewise
  namespace: zonewise-system
  labels:
    app.kubernetes.io/name: zonewise
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: zonewise
  template:
    metadata:
      labels:
        app.kubernetes.io/name: zonewise
    spec:
      serviceAccountName: zonewise
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: topology.kubernetes.io/zone
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: zonewise
      containers:
        - name: zonewise
          image: zonewise:dev
          args: [-v=2]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
          livenessProbe:
            httpGet: {path: /healthz, port: health}
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 3
          resources: # from docs/performance.md
            requests: {cpu: 100m, memory: 192Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: zonewise
  namespace: zonewise-system
  labels:
    app.kubernetes.io/name: zonewise
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: zonewise
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
