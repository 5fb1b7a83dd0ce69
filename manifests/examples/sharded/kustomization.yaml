# A cache that is sharded over the Varnish pods of each zone: kubectl apply -k manifests/examples/sharded
resources:
  - varnishcluster.yaml
configMapGenerator:
  - name: sharded-vcl
    files:
      - entrypoint.vcl
      - pods.vcl.tmpl
generatorOptions:
  disableNameSuffixHash: true
