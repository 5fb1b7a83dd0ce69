# A request that is safe to repeat gets up to three attempts, each at another pod. Any other is
# sent once.

sub vcl_init {
  # A circuit breaker. It is open while this director has a member: each request that fails all
  # its attempts adds one, and each good response removes one. Stock VCL has no other shared state.
  new zonewise_breaker = directors.fallback();
}

sub vcl_recv {
  # A retry has to send the body again.
  if (req.method != "GET" && req.method ~ "^(PUT|DELETE|OPTIONS)$" && std.integer(req.http.Content-Length, 65537) <= 65536) {
    std.cache_req_body(65KB);
  }
}

sub zonewise_start_attempt {
  unset bereq.http.Zonewise-Step;
  if (bereq.retries == 0) {
    unset bereq.http.Zonewise-Tried;
    set bereq.http.Zonewise-Started = {{ if .Varnishd.AtLeast 6 2 }}std.real(time = now){{ else }}std.time2real(now, 0){{ end }};
  }
  {{- if .Varnishd.AtLeast 9 0 }}
  # varnishd itself repeats a request that has no body, if a reused connection closes on it.
  if (bereq.method !~ "^(GET|HEAD|OPTIONS|PUT|DELETE)$") {
    set bereq.retry_connect = false;
  }
  {{- end }}
}

sub zonewise_pipe_empty_post {
  {{- if .PipesEmptyPOSTs }}
  # varnishd itself repeats a request that has no body, if a reused connection closes on it.
  # Before Varnish 9 only a pipe keeps it from that.
  if (req.method ~ "^(POST|PATCH)$" && req.proto == "HTTP/1.1" && req.http.Host && !req.http.Transfer-Encoding &&
      std.integer(req.http.Content-Length, 0) == 0 && std.healthy(req.backend_hint)) {
    return (pipe);
  }
  {{- end }}
}

sub vcl_backend_response {
  if (beresp.status == 502 || beresp.status == 503) {
    call zonewise_retry;
  } else if (beresp.status < 500 && std.healthy(zonewise_breaker.backend())) {
    zonewise_breaker.remove_backend(container_rr.backend());
  }
}

sub vcl_backend_error {
  if (bereq.http.Zonewise-Step != "failed") {
    call zonewise_retry;
  }
}

sub zonewise_retry {
  # A backend that other rules chose is not ours to replace, and a timeout is not multiplied.
  if ((bereq.http.Zonewise-Tried || bereq.backend == container_rr.backend()) &&
      bereq.method ~ "^(GET|HEAD|OPTIONS|PUT|DELETE)$" &&
      !bereq.http.Transfer-Encoding && std.integer(bereq.http.Content-Length, 0) <= 65536 &&
      now - std.time(bereq.http.Zonewise-Started, now) < {{ .RetryWindow }} &&
      (bereq.first_byte_timeout == 0s || now - std.time(bereq.http.Zonewise-Started, now) < bereq.first_byte_timeout * 0.9)) {
    if (bereq.retries < 2 && !std.healthy(zonewise_breaker.backend())) {
      call zonewise_retry_elsewhere;
    }
    if (bereq.http.Zonewise-Tried && bereq.retries > 0 && std.healthy(container_rr.backend())) {
      zonewise_breaker.add_backend(container_rr.backend());
    }
  }
}

sub zonewise_retry_elsewhere {
  set bereq.http.Zonewise-Tried = bereq.http.Zonewise-Tried + "<" + beresp.backend + ">";
  # VCL has no loop. So many draws find the last pod of three in all but two cases of a million.
  {{- range 32 }}
  call zonewise_draw;
  {{- end }}
  set bereq.backend = container_rr.backend();
}

sub zonewise_draw {
  set bereq.backend = zonewise_any_pod.backend(std.random(0, 1000000));
  if (bereq.backend && !std.strstr(bereq.http.Zonewise-Tried, "<" + bereq.backend + ">")) {
    return (retry);
  }
}
