# Two more caches for the backends of site.yaml, and a client on each node.
apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata: {name: balanced}
spec:
  replicas: 3
  vcl: {configMapName: balanced, entrypointFileName: entrypoint.vcl}
  backend: {selector: {app: nginx}, zoneBalancing: {type: balanced}}
  service: {port: 8080}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]
---
apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata: {name: no-ejection}
spec:
  replicas: 3
  vcl: {configMapName: no-ejection, entrypointFileName: entrypoint.vcl}
  backend: {selector: {app: nginx}, zoneBalancing: {type: auto}, outlierDetection: {maxEjectionPercent: 0}}
  service: {port: 8080}
  topologySpreadConstraints: [{maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: DoNotSchedule}]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: local-client}
spec:
  selector: {matchLabels: {app: local-client}}
  template:
    metadata: {labels: {app: local-client}}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 1000, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: client
          image: TEST_IMAGE
          command: [/toolbox, client]
          readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
