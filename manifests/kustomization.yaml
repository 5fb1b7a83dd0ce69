apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - crds/caching.ibm.com_varnishclusters.yaml
  - crds/couchbase.zonewise.io_couchbaseclusters.yaml
  - crds/varnish-namespaces-policy.yaml
  - rbac/operator.yaml
  - rbac/servergroups.yaml
  - rbac/varnish.yaml
  - rbac/vpa.yaml
  - operator.yaml
# Name the image that you built and pushed: see docs/install.md.
images:
  - name: zonewise
    newName: zonewise
    newTag: dev
