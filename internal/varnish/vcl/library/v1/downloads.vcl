# An uncacheable body must be fetched no faster than the client reads it, or it piles up in memory.
# From Varnish 7.3 the parameter transit_buffer sees to that. Before, only a pipe does.
#
# A fetch can neither pipe nor, in every release, start a body again. It hands the request back
# with an error instead, whose Zonewise-Step tells the client's side to "pipe" or to "pass".

sub zonewise_pace_download {
  {{- if .PipesDownloads }}
  if (bereq.method == "GET" && bereq.http.Zonewise-State != "unpiped" && !beresp.do_esi &&
      (std.integer(beresp.http.Content-Length, 0) > 4194304 || !beresp.http.Content-Length &&
       (beresp.http.Content-Disposition ~ "(?i)^attachment" ||
        beresp.http.Content-Type ~ "(?i)^(audio/|video/|text/csv|application/(x-)?(octet-stream|zip|gzip|tar|zstd))"))) {
    set bereq.http.Zonewise-Step = "pipe";
    return (error);
  }
  {{- end }}
}

sub zonewise_hand_back {
  if (bereq.http.Zonewise-Step == "pipe") {
    # As a hit-for-pass object would, this spares the next requests the first fetch.
    set beresp.storage = storage.Transient;
    set beresp.ttl = 10m;
  }
  if (bereq.http.Zonewise-Step == "pipe" || bereq.http.Zonewise-Step == "pass") {
    set beresp.http.Zonewise-Step = bereq.http.Zonewise-Step;
    set beresp.grace = 0s;
    return (deliver);
  }
}

sub zonewise_restart_download {
  if (resp.http.Zonewise-Step) {
    set req.http.Zonewise-State = resp.http.Zonewise-Step;
    return (restart);
  }
}

sub zonewise_resume_download {
  if (req.http.Zonewise-State == "pass") {
    unset req.http.Zonewise-State;
    return (pass);
  }
  if (req.http.Zonewise-State == "pipe") {
    {{- if .PipesDownloads }}
    if (req.proto != "HTTP/2.0" && req.esi_level == 0) {
      unset req.http.Zonewise-State;
      return (pipe);
    }
    {{- end }}
    set req.http.Zonewise-State = "unpiped";
    return (pass);
  }
}
