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
  if (beresp.status == 404 || bereq.url ~ "health") {
    set beresp.ttl = 0s;
  }
}
