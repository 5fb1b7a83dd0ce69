# The agent puts this before every VCL, so that purges hold.
#
# varnishd tests a ban only against objects that were cached before it, and so misses a fetch that
# is in flight. The agent therefore repeats each ban, and a hit on an object that a purge may have
# missed waits for the next repetition and looks again. Zonewise-Times tells it when that is.

import std;
{{- if .CanSleep }}
import vtc;
{{- end }}

{{- $now := millis "now" }}
{{- $start := stamped "obj" "start" }}
{{- $checked := stamped "obj" "checked" }}

sub vcl_recv {
  if (req.restarts == 0) {
    unset req.http.Zonewise-Lookup;
  } else if (req.http.Zonewise-Lookup == "again") {
    # The request has been through vcl_recv, which need not be safe to run twice.
    unset req.http.Zonewise-Lookup;
    return (hash);
  }
}

sub vcl_hash {
  # "now" stands still until a request restarts, reads a body or waits for a fetch.
  if (now > req.time) {
    set req.http.Zonewise-Lookup = {{ $now }};
  }
  {{- if .Aliases }}
  unset req.http.Zonewise-Key;
  {{- end }}
}

sub vcl_hit {
  if (now > req.time) {
    call zonewise_check_after_waiting;
  }
  if (obj.http.Zonewise-Times > "" + {{ $now }}) {
    call zonewise_check;
  }
}

# A request that waited for a fetch sees when the object enters the cache. That is later than
# expected if its body was slow and not streamed, and then no repetition is on time for it.
sub zonewise_check_after_waiting {
  if ({{ $now }} > std.integer(req.http.Zonewise-Lookup, {{ millis "req.time" }}) &&
      {{ millis "req.time" }} >= {{ $start }} && {{ .MissedPurge "obj" }}) {
    ban("obj.http.Zonewise-Times == " + obj.http.Zonewise-Times);
    call zonewise_look_again;
  }
}

sub zonewise_check {
  {{- $repeated := .Reached .Repeated $checked }}
  if ({{ $now }} >= {{ $checked }} && {{ $repeated }}) {
    return;
  }
  if ({{ millis "req.time" }} < {{ $start }} || !{{ .Reached .Purged $start }}) {
    return;
  }
  {{- if .CanSleep }}
  if ({{ $now }} < {{ $checked }}) {
    vtc.sleep(1ms * ({{ $checked }} - {{ $now }}));
  }
  # A compile holds the agent's bans up.
  {{- range .Pauses }}
  call zonewise_look_again_if_repeated;
  vtc.sleep({{ .Milliseconds }}ms);
  {{- end }}
  call zonewise_look_again_if_repeated;
  {{- end }}
  return (pass);
}

{{- if .CanSleep }}

sub zonewise_look_again_if_repeated {
  if ({{ $repeated }}) {
    call zonewise_look_again;
  }
}
{{- end }}

sub zonewise_look_again {
  # The other rules need restarts too.
  if (req.restarts >= 2) {
    return (pass);
  }
  set req.http.Zonewise-Lookup = "again";
  return (restart);
}

{{- $url := "bereq.url" }}
{{- $host := "bereq.http.Host" }}

sub vcl_backend_fetch {
  unset bereq.http.Zonewise-Lookup;
  {{- if .Rewrites }}
  {{- $url = "bereq.http.Zonewise-Url" }}
  {{- $host = "bereq.http.Zonewise-Host" }}
  if (!bereq.uncacheable && (bereq.retries == 0 || !{{ $url }})) {
    set {{ $url }} = bereq.url;
    set {{ $host }} = bereq.http.Host;
  }
  {{- end }}
}

sub zonewise_stamp {
  if (bereq.uncacheable) {
    return;
  }
  set beresp.http.Zonewise-Url = {{ $url }};
  {{- if .Aliases }}
  set beresp.http.Zonewise-Key = bereq.http.Zonewise-Key;
  {{- end }}

  {{- $start = millis "bereq.time" }}
  {{- $expected := printf "(%s + (%s - %s) / 6 + %d)" $now $now $start .BodyTime.Milliseconds }}
  {{- $checked = printf "(%s + (%s - %s) / 2 + %d)" $expected $expected $start .Margin.Milliseconds }}
  set beresp.http.Zonewise-Times = "" + {{ $start }} + "," + {{ $expected }} + "," + {{ $checked }} + "," +
      bereq.is_bgfetch + "," + {{ $host }};
  if ({{ .Reached .Purged $start }}) {
    set beresp.http.Zonewise-Times = "" + ({{ $checked }} + {{ .Hold.Milliseconds }}) + "," + beresp.http.Zonewise-Times;
    if ({{ $expected }} - {{ $start }} > {{ .Horizon.Milliseconds }}) {
      set beresp.uncacheable = true;
    }
  } else {
    # A purge may still come before the object is in the cache.
    set beresp.http.Zonewise-Times = "" + {{ $checked }} + "," + beresp.http.Zonewise-Times;
  }
}

sub vcl_backend_response {
  # A ban tests only the first line of a header.
  {{- range .TagHeaders }}
  std.collect(beresp.http.{{ . }});
  {{- end }}
  call zonewise_stamp;
}

sub vcl_backend_error {
  call zonewise_stamp;
}

sub vcl_deliver {
  # The request that started a fetch has waited for it too.
  if (obj.hits == 0 && !obj.uncacheable && {{ .MissedPurge "resp" }}) {
    ban("obj.http.Zonewise-Times == " + resp.http.Zonewise-Times);
  }
  unset resp.http.Zonewise-Times;
  unset resp.http.Zonewise-Url;
  {{- if .Aliases }}
  unset resp.http.Zonewise-Key;
  {{- end }}
}
