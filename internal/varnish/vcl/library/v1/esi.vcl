# Edge Side Includes, for responses that ask for them.

sub vcl_backend_fetch {
  set bereq.http.Surrogate-Capability = {"varnish="ESI/1.0""};
  # varnishd reads no other encoding, and asks for this one by itself only on a miss.
  if (bereq.http.Accept ~ "text/html" && bereq.http.Accept-Encoding ~ "gzip(?!\s*;)") {
    set bereq.http.Accept-Encoding = "gzip";
  }
}

sub vcl_backend_response {
  if (beresp.http.Surrogate-Control ~ "(?i)ESI/1\.0") {
    set beresp.do_esi = beresp.status != 206;
    if (beresp.http.Surrogate-Control ~ "(?i)no-store") {
      set beresp.ttl = 0s;
    }
    # While this header is there, the built-in rules ignore "Cache-Control: private".
    unset beresp.http.Surrogate-Control;
    # They describe the page without its fragments, and would earn a 304 after one has changed.
    unset beresp.http.ETag;
    unset beresp.http.Last-Modified;
  }
}
