package blackbox

import "fmt"

// VarnishCluster returns the manifest of a cluster with two pods.
func VarnishCluster(name string) string {
	return fmt.Sprintf(`
kind: VarnishCluster
metadata: {name: %[1]s, labels: {team: shop}}
spec:
  replicas: 2
  vcl: {configMapName: %[1]s-vcl, entrypointFileName: main.vcl}
  backend: {selector: {app: nginx}, port: 8080}
  service: {port: 80}`, name)
}

// CouchbaseCluster returns the manifest of a cluster with a member and a claim in each zone.
func CouchbaseCluster(name string) string {
	return fmt.Sprintf(`
kind: CouchbaseCluster
metadata: {name: %s}
spec:
  serverGroups: [a, b, c]
  servers: [{name: data, size: 3, services: [data], volumeMounts: {default: disk}}]
  volumeClaimTemplates: [{metadata: {name: disk}, spec: {resources: {requests: {storage: 1Gi}}}}]`, name)
}

// Deployment returns the manifest of a workload with no pods.
func Deployment(name string) string {
	return fmt.Sprintf(`
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: 0
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec: {containers: [{name: app, image: app, ports: [{containerPort: 8080}]}]}`, name)
}

// ServedVPA names the VPA that a Deployment is served.
func ServedVPA(deployment string) string {
	return "VerticalPodAutoscaler/" + deployment + "-deployment"
}
