# Tags stay with the object, where purges find them, and are of no use to a client.

sub vcl_deliver {
  {{- range .TagHeaders }}
  unset resp.http.{{ . }};
  {{- end }}
}
