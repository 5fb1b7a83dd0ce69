# The agent puts this before the library, so that a new pod can copy its peers' objects.
#
# A copy is the object as it is stored. So the request for it skips every other rule but vcl_hash,
# on both pods, and never reaches a backend. Zonewise-Warm holds the role of such a request:
#
#   copy N  from the agent, which wants an object of peer N in the cache
#   ask N   a client's miss, which tries peer N first
#   missed  the same, on its way to a backend after all
#   lend    from a peer, which is answered from the cache or not at all
#
# Each ends in this pod's token, so that no client can claim one.

import std;

{{- $token := .Token }}
{{- $ask := printf `~ "^ask \d %s$"` $token }}
{{- $copy := printf `~ "^copy \d %s$"` $token }}
{{- $noClient := printf `~ "^(lend|copy \d) %s$"` $token }}
{{- $lend := printf `== "lend %s"` $token }}

sub vcl_recv {
  if (req.http.Zonewise-Warm) {
    if (req.http.Zonewise-Warm == "missed {{ $token }}") {
      unset req.http.Zonewise-Warm;
      return (hash);
    }
    if (req.http.Zonewise-Warm {{ $copy }}) {
      return (hash);
    }
    if (req.http.Zonewise-Warm ~ "^[A-Z2-7]{26}$" && std.file_exists({"{{ .Borrowers }}/"} + req.http.Zonewise-Warm)) {
      set req.http.Zonewise-Warm = "lend {{ $token }}";
      set req.hash_ignore_busy = true;
      return (hash);
    }
    unset req.http.Zonewise-Warm;
  }
}

sub vcl_hit {
  if (req.http.Zonewise-Warm) {
    if (req.http.Zonewise-Warm {{ $copy }}) {
      return (synth(200));
    }
    # The hashes differ if vcl_hash reads the client's address, or is not the peer's.
    if (req.http.Zonewise-Warm {{ $lend }}) {
      if (req.http.Zonewise-Hash != "" + req.hash || obj.status >= 500 || obj.http.Set-Cookie) {
        return (synth(404));
      }
      return (deliver);
    }
  }
}

sub vcl_miss {
  if (req.http.Zonewise-Warm {{ $copy }}) {
    {{- range .Storages }}
    # The most used objects came first, and must not make way for the others.
    if (storage.{{ . }}.free_space < storage.{{ . }}.used_space * 0.1) {
      return (synth({{ $.Full }}));
    }
    {{- end }}
    return (fetch);
  }
  if (req.http.Zonewise-Warm {{ $lend }}) {
    return (synth(404));
  }
  {{- if and .Asks .Lenders }}
  # A request that has waited for another's fetch need not try the peer again.
  if (req.restarts == 0 && (now == req.time || req.esi_level > 0) && !req.is_hitmiss && !req.hash_always_miss &&
      (req.method == "GET" || req.method == "HEAD") && !req.http.Content-Length && !req.http.Transfer-Encoding
      {{- range .Private }} &&
      !req.http.{{ . }}
      {{- end }}) {
    {{- range $i, $peer := .Lenders }}
    if (std.file_exists({"{{ $.Asked }}/{{ $peer.IP }}/"} + ({{ millis "now" }} / 1000))) {
      set req.http.Zonewise-Warm = "ask {{ $i }} {{ $token }}";
      return (fetch);
    }
    {{- end }}
  }
  {{- end }}
}

sub vcl_pass {
  if (req.http.Zonewise-Warm {{ $noClient }}) {
    return (synth(404));
  }
}

sub vcl_deliver {
  if (req.http.Zonewise-Warm) {
    if (req.http.Zonewise-Warm {{ $copy }}) {
      return (synth({{ .Copied }}));
    }
    if (req.http.Zonewise-Warm {{ $lend }}) {
      # obj.ttl is as of the request's arrival.
      set resp.http.Zonewise-Copy = "" + (obj.ttl - (now - req.time)) + "s " + obj.grace + "s " + obj.keep + "s " + obj.can_esi;
      set resp.http.Age = std.integer(duration = obj.age + (now - req.time)) + 1;
      set {{ .ProcessesESI }} = false;
      return (deliver);
    }
    unset req.http.Zonewise-Warm;
  }
}

sub vcl_synth {
  if (req.http.Zonewise-Warm {{ $ask }}) {
    set req.http.Zonewise-Warm = "missed {{ $token }}";
    return (restart);
  }
  if (req.http.Zonewise-Warm {{ $noClient }}) {
    return (deliver);
  }
}

sub vcl_backend_fetch {
  {{- range $i, $peer := .Lenders }}
  if (bereq.http.Zonewise-Warm ~ "^(ask|copy) {{ $i }} {{ $token }}$" && !bereq.is_bgfetch) {
    set bereq.backend = {{ lenderName $i }};
    call zonewise_fetch_from_peer;
  }
  {{- end }}
  # A peer's hit on a stale object would refresh it.
  if (bereq.http.Zonewise-Warm ~ " {{ $token }}$") {
    return (abandon);
  }
}

{{- if .Lenders }}

sub zonewise_fetch_from_peer {
  if (bereq.http.Zonewise-Warm {{ $ask }}) {
    set bereq.connect_timeout = 250ms;
    set bereq.first_byte_timeout = 250ms;
    set bereq.between_bytes_timeout = 250ms;
  }
  set bereq.http.Zonewise-Role = regsub(bereq.http.Zonewise-Warm, " .*", "");
  set bereq.http.Zonewise-Warm = "{{ $token }}";
  set bereq.http.Zonewise-Hash = bereq.hash;
  unset bereq.http.If-None-Match;
  unset bereq.http.If-Modified-Since;
  return (fetch);
}

sub vcl_backend_response {
  if (bereq.http.Zonewise-Warm == "{{ $token }}") {
    if (!beresp.http.Zonewise-Copy || !beresp.http.Content-Length && beresp.status != 204) {
      return (abandon);
    }
    {{- range .Storages }}
    if (storage.{{ . }}.free_space < 2B * std.integer(beresp.http.Content-Length, 0)) {
      return (abandon);
    }
    {{- end }}
    set beresp.ttl = std.duration(regsub(beresp.http.Zonewise-Copy, " .*", ""), 0s) - (now - bereq.time);
    set beresp.grace = std.duration(regsub(beresp.http.Zonewise-Copy, "^\S+ (\S+) .*", "\1"), 0s);
    set beresp.keep = std.duration(regsub(beresp.http.Zonewise-Copy, "^\S+ \S+ (\S+) .*", "\1"), 0s);
    # A client gets nothing stale this way, and waits for no large body.
    if (bereq.http.Zonewise-Role == "ask" && (beresp.ttl <= 0s || std.integer(beresp.http.Content-Length, 0) > 8388608)) {
      return (abandon);
    }
    set beresp.do_esi = beresp.http.Zonewise-Copy ~ "true$";
    set beresp.do_stream = false;
    unset beresp.http.Zonewise-Copy;
    unset beresp.http.X-Varnish;
    std.collect(beresp.http.Via);
    if (beresp.http.Via ~ ",") {
      set beresp.http.Via = regsub(beresp.http.Via, ",[^,]*$", "");
    } else {
      unset beresp.http.Via;
    }
    return (deliver);
  }
}

sub vcl_backend_error {
  if (bereq.http.Zonewise-Warm == "{{ $token }}") {
    return (abandon);
  }
}
{{- end }}
