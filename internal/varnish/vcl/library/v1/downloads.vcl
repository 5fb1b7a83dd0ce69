# An uncacheable body must be fetched no faster than the client reads it, or it piles up in memory.
# From Varnish 7.3 the parameter transit_buffer sees to that. Before, only a pipe does, so the
# fetch ends after the headers and the client's side sends the request again.

sub zonewise_pace_download {
  {{- if .PipesDownloads }}
  if (bereq.method == "GET" && bereq.http.Zonewise-State != "unpiped" && !beresp.do_esi &&
      (std.integer(beresp.http.Content-Length, 0) > 4194304 || !beresp.http.Content-Length &&
       (bereq.http.Zonewise-Step == "unbuffered" || beresp.http.Content-Disposition ~ "(?i)^attachment" ||
        beresp.http.Content-Type ~ "(?i)^(audio/|video/|text/csv|application/(x-)?(octet-stream|zip|gzip|tar|zstd))"))) {
    set bereq.http.Zonewise-Step = "download";
    return (error);
  }
  {{- end }}
}

sub zonewise_hand_download_back {
  if (bereq.http.Zonewise-Step == "download") {
    set beresp.http.Zonewise-Step = "download";
    # As a hit-for-pass object would, this spares the next requests the first fetch.
    set beresp.storage = storage.Transient;
    set beresp.ttl = 10m;
    set beresp.grace = 0s;
    return (deliver);
  }
}

sub zonewise_restart_download {
  if (resp.http.Zonewise-Step == "download") {
    set req.http.Zonewise-State = "download";
    return (restart);
  }
}

sub zonewise_resume_download {
  if (req.http.Zonewise-State == "download") {
    if (req.proto != "HTTP/2.0" && req.esi_level == 0) {
      unset req.http.Zonewise-State;
      return (pipe);
    }
    set req.http.Zonewise-State = "unpiped";
    return (pass);
  }
}
