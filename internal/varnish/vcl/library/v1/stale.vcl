# Lifetimes, stale-while-revalidate and stale-if-error.
#
# An object's grace is the longer of the two, and Zonewise-Grace holds the first. Between them a
# request waits for the backend ("revalidating"), and gets the object only if that fails ("stale").

sub vcl_backend_response {
  # A page that is missing now may exist in a moment.
  if (beresp.status == 404) {
    set beresp.ttl = 0s;
  }
  # Varnish's default of ten seconds is more than a stated lifetime allows.
  if (beresp.grace == 10s && beresp.http.Cache-Control !~ "(?i)stale-while-revalidate" &&
      (beresp.http.Cache-Control ~ "(?i)max-?age" || beresp.http.Expires)) {
    set beresp.grace = 0s;
  }
  # With no lifetime at all it would not be stored.
  if (beresp.status == 200 && beresp.ttl == 0s &&
      beresp.http.Cache-Control ~ "(?i)max-?age\s*=\s*0" && beresp.http.Cache-Control ~ "(?i)stale-if-error") {
    set beresp.ttl = 1ms;
  }

  # An error must not replace an object that may still be served.
  if (beresp.status >= 500 && (bereq.is_bgfetch || bereq.http.Zonewise-State == "revalidating")) {
    set bereq.http.Zonewise-Step = "failed";
    return (error);
  }
}

sub vcl_backend_error {
  if (bereq.is_bgfetch) {
    return (abandon);
  }
  # varnishd stores an error for a second if requests wait for it, so that they need not fetch in turn.
  set beresp.grace = 0s;
  set beresp.keep = 0s;
  if (bereq.http.Zonewise-State == "revalidating") {
    set beresp.http.Vary = "Zonewise-State";
    return (deliver);
  }
}

sub zonewise_keep_for_errors {
  unset beresp.http.Zonewise-Grace;
  if (beresp.http.Cache-Control ~ {"(?i)stale-if-error\s*=\s*"?\d"} &&
      beresp.http.Cache-Control !~ "(?i)(must|proxy)-revalidate|no-cache|no-store|private" &&
      !beresp.http.Set-Cookie && !beresp.uncacheable && beresp.ttl > 0s) {
    set beresp.http.Zonewise-Grace = beresp.grace + "s";
    set beresp.grace = std.duration(regsub(beresp.http.Cache-Control, {"(?i)^.*stale-if-error\s*=\s*"?(\d{1,10}).*"}, "\1s"), 0s);
    if (beresp.grace <= std.duration(beresp.http.Zonewise-Grace, 0s)) {
      set beresp.grace = std.duration(beresp.http.Zonewise-Grace, 0s);
      unset beresp.http.Zonewise-Grace;
    }
  }
}

sub zonewise_revalidate {
  if (obj.http.Zonewise-Grace && !req.http.Zonewise-State && obj.ttl + std.duration(obj.http.Zonewise-Grace, 0s) <= 0s) {
    set req.http.Zonewise-State = "expired";
    return (restart);
  }
}

sub zonewise_restart_stale {
  if (req.http.Zonewise-State == "revalidating") {
    set req.http.Zonewise-State = "failed";
    return (restart);
  }
}

sub zonewise_resume_stale {
  if (req.http.Zonewise-State == "expired") {
    set req.http.Zonewise-State = "revalidating";
    set req.grace = 0s;
    return (hash);
  }
  if (req.http.Zonewise-State == "failed") {
    set req.http.Zonewise-State = "stale";
    set req.grace = 100y;
    return (hash);
  }
}

sub zonewise_skip_refresh {
  # The backends have only just failed this request.
  if (bereq.is_bgfetch && bereq.http.Zonewise-State == "stale") {
    return (abandon);
  }
}

sub vcl_deliver {
  unset resp.http.Zonewise-Grace;
}
