apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/caching.ibm.com_varnishclusters.yaml
  - rbac/operator.yaml
  - operator.yaml
