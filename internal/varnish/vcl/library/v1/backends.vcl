# The selected pods.
{{ range .Backends }}
backend {{ .ID }} { .host = "{{ .IP }}"; .port = "{{ .Port }}"; }
{{- else }}
backend no_pods none;
{{- end }}

sub vcl_init {
  # The first attempt follows the zone weights.
  new container_rr = directors.random();
  {{- range .Backends }}
  container_rr.add_backend({{ .ID }}, {{ .Weight }});
  {{- end }}

  # A retry walks along a ring, so it cannot keep meeting the backend with the largest weight.
  new retry_ring = directors.shard();
  {{- range .Backends }}
  retry_ring.add_backend({{ .ID }});
  {{- end }}
  {{- if .Backends }}
  retry_ring.reconfigure(replicas = 8);
  {{- end }}
}
