sub vcl_recv {
  if (req.method ~ "^(PUT|DELETE)$" && std.integer(req.http.Content-Length, 65537) <= 65536) {
    # A retry has to send the body again.
    std.cache_req_body(65KB);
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
}
