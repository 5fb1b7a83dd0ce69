# A cache that is sharded over three Varnish pods: kubectl apply -k manifests/examples/sharded
resources:
  - varnishcluster.yaml
configMapGenerator:
  - name: sharded-vcl
    files:
      - entrypoint.vcl
      - pods.vcl.tmpl
generatorOptions:
  disableNameSuffixHash: true
