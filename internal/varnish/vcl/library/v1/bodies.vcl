# Whole bodies. Once the status is sent, varnishd can report a lack of memory only by cutting the
# body short. So it streams into the cache only what surely fits, and else waits for the last byte.

sub zonewise_store_or_stream {
  if (bereq.http.Zonewise-Step == "unbuffered") {
    call zonewise_stream_this_time;
  }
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
  set bereq.http.Zonewise-Step = "buffered";
}

# A buffered body did not fit, or its backend broke off.
sub zonewise_refetch_unbuffered {
  if (bereq.http.Zonewise-Step == "buffered") {
    unset bereq.http.Zonewise-Step;
    if (!bereq.is_bgfetch && bereq.http.Zonewise-State != "revalidating" && now - std.time(bereq.http.Zonewise-Started, now) < 50s) {
      set bereq.http.Zonewise-Step = "unbuffered";
      return (retry);
    }
  }
}

sub zonewise_stream_this_time {
  {{- range .Varnishd.Storages }}
  # A body of unknown length that left the cache empty is larger than it, and must not try again.
  if (!beresp.http.Content-Length && beresp.storage == storage.{{ . }} && storage.{{ . }}.used_space * 10 < storage.{{ . }}.free_space) {
    call zonewise_pace_download;
    return (pass(10m));
  }
  {{- end }}
  set beresp.uncacheable = true;
}
