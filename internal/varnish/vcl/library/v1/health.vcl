# Health checks, of Varnish and through it.

sub vcl_recv {
  if (req.url == "/heartbeat" && req.method == "GET") {
    return (synth(200, "OK"));
  }
  if (req.url == "/liveness" && req.method == "GET") {
    if (std.healthy(container_rr.backend())) {
      return (synth(200, "OK"));
    }
    return (synth(503, "No healthy backends"));
  }
}

sub vcl_backend_response {
  # Further down a path, "health" may be a shop's category, which states its lifetime.
  if (bereq.url ~ "(?i)^/(health|healthz|health[-_]?check|livez|readyz)/?(\?|$)" ||
      bereq.url ~ "(?i)^[^?]*[/_.](health|healthz|health[-_]?check|livez|readyz)([/.?]|$)" &&
      beresp.http.Cache-Control !~ "(?i)max-?age" && !beresp.http.Expires) {
    set beresp.ttl = 0s;
  }
}
