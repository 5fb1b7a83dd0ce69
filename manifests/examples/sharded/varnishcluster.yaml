apiVersion: caching.ibm.com/v1alpha1
kind: VarnishCluster
metadata:
  name: sharded
spec:
  replicas: 6
  vcl:
    configMapName: sharded-vcl
    entrypointFileName: entrypoint.vcl
  backend:
    selector:
      app: web
    port: http
    zoneBalancing:
      type: balanced
  service:
    port: 80
