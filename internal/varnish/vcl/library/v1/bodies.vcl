# Whole bodies. Once the status is sent, varnishd can report a lack of memory only by cutting the
# body short. So it streams into the cache only what surely fits, and else waits for the last byte.

sub zonewise_store_or_stream {
  # The built-in rules have yet to come to this verdict.
  if (bereq.uncacheable || beresp.uncacheable || beresp.ttl <= 0s || beresp.http.Set-Cookie || beresp.http.Vary == "*" ||
      beresp.http.Surrogate-Control ~ "(?i)no-store" ||
      !beresp.http.Surrogate-Control && beresp.http.Cache-Control ~ "(?i)no-cache|no-store|private") {
    call zonewise_pace_download;
  } else if (beresp.http.Content-Length) {
    {{- range .Varnishd.Storages }}
    if (beresp.storage == storage.{{ . }} && storage.{{ . }}.used_space + storage.{{ . }}.free_space > 0B) {
      if (storage.{{ . }}.used_space + storage.{{ . }}.free_space < 4B * std.integer(beresp.http.Content-Length, 0)) {
        call zonewise_stream;
      }
      if (storage.{{ . }}.free_space < 2B * std.integer(beresp.http.Content-Length, 0)) {
        call zonewise_buffer;
      }
    }
    {{- end }}
  } else if (beresp.http.Content-Disposition ~ "(?i)^attachment" || beresp.http.X-Accel-Buffering == "no" ||
      beresp.http.Content-Type ~ "(?i)^(audio/|video/|multipart/|text/(csv|event-stream))" ||
      beresp.http.Content-Type ~ "(?i)^application/(x-)?(octet-stream|zip|gzip|tar|zstd|ndjson|grpc)") {
    # A download may be of any size, and a stream may never end.
    call zonewise_stream;
  } else {
    call zonewise_buffer;
  }
}

sub zonewise_stream {
  call zonewise_pace_download;
  return (pass(120s));
}

sub zonewise_buffer {
  set beresp.do_stream = false;
  set bereq.http.Zonewise-Step = "buffering " + beresp.http.Content-Length;
}

# A buffered body did not fit, or its backend broke off. If no stale object can stand in for it,
# it is fetched once more, past the cache.
sub zonewise_give_up_buffering {
  if (bereq.http.Zonewise-Step ~ "^buffering" && !bereq.is_bgfetch && bereq.http.Zonewise-State != "revalidating" &&
      now - std.time(bereq.http.Zonewise-Started, now) < 50s) {
    {{- range .Varnishd.Storages }}
    # A body of unknown length that has emptied the cache is larger than it, and must not do so again.
    if (bereq.http.Zonewise-Step !~ "\d" && storage.{{ . }}.used_space * 10 < storage.{{ . }}.free_space) {
      set bereq.http.Zonewise-Step = "pipe";
    }
    {{- end }}
    if (bereq.http.Zonewise-Step != "pipe") {
      set bereq.http.Zonewise-Step = "pass";
    }
  }
}
