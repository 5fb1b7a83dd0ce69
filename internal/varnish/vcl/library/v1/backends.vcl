# The selected pods. VCL needs a backend even when there are none.

backend no_pods none;
{{- range .Backends }}
backend {{ .ID }} { .host = "{{ .IP }}"; .port = "{{ .Port }}"; }
{{- end }}

sub vcl_init {
  # The first attempt follows the zone weights.
  new container_rr = directors.random();
  {{- range .Backends }}
  container_rr.add_backend({{ .ID }}, {{ .Weight }});
  {{- end }}

  # A retry does not, or it would keep meeting the backends with the largest weight.
  new zonewise_any_pod = directors.hash();
  {{- range .Backends }}
  zonewise_any_pod.add_backend({{ .ID }}, 1);
  {{- end }}
}
