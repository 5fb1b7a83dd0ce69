vcl 4.1;

# This file is yours to edit. Each subroutine falls through to Varnish's built-in rules, which
# cache only GET and HEAD, and nothing with a cookie or an Authorization header.

import std;
include "backends.vcl";

sub vcl_init {
  call init_backends;
}

sub vcl_recv {
  set req.backend_hint = container_rr.backend();

  if (req.method == "GET") {
    if (req.url == "/heartbeat") {
      return (synth(200, "OK"));
    }
    if (req.url == "/liveness") {
      if (std.healthy(req.backend_hint)) {
        return (synth(200, "OK"));
      }
      return (synth(503, "No healthy backends"));
    }
  } else if (req.method ~ "^(PUT|DELETE)$" && std.integer(req.http.Content-Length, 65537) <= 65536) {
    # A retry has to send the body again.
    std.cache_req_body(65KB);
  }
}

sub vcl_backend_response {
  # Stored with the object, this costs a hit less than if vcl_deliver set it.
  set beresp.http.X-Varnish-Cache = "HIT";

  # A page that is missing now may exist in a moment, and health checks must reach the backend.
  if (beresp.status == 404 || bereq.url ~ "health") {
    set beresp.ttl = 0s;
  }
}

sub vcl_backend_error {
  # The backend did not answer. Try up to three others, if doing so twice is harmless.
  if (bereq.retries < 3 && bereq.method ~ "^(GET|HEAD|OPTIONS|PUT|DELETE)$" &&
      !bereq.http.Transfer-Encoding && std.integer(bereq.http.Content-Length, 0) <= 65536 &&
      std.healthy(container_rr.backend())) {
    set bereq.backend = retry_ring.backend(by = URL, alt = bereq.retries, healthy = ALL);
    if (bereq.backend == beresp.backend) {
      set bereq.backend = retry_ring.backend(by = URL, alt = bereq.retries + 1, healthy = ALL);
    }
    if (bereq.backend == beresp.backend) {
      set bereq.backend = retry_ring.backend(by = URL, alt = 0, healthy = ALL);
    }
    return (retry);
  }
  set beresp.http.X-Varnish-Cache = "HIT";
}

sub vcl_deliver {
  if (obj.hits == 0) {
    set resp.http.X-Varnish-Cache = "MISS";
  }
}
