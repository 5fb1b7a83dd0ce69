# The agent includes this file at the top of the entrypoint, so it runs before all other rules.
# The library's own restarts begin and end here, which keeps other rules from running twice.
# Zonewise-State says what a request was restarted for, and Zonewise-Step how far a fetch got.

import directors;
import std;

include "zonewise/v1/backends.vcl";

sub vcl_recv {
  if (req.restarts > 0) {
    call zonewise_resume_stale;
    call zonewise_resume_download;
  }
  unset req.http.Zonewise-State;
  set req.backend_hint = container_rr.backend();
}

sub vcl_hit {
  if (obj.ttl <= 0s) {
    call zonewise_revalidate;
  }
}

sub vcl_deliver {
  if (resp.status >= 500) {
    call zonewise_restart_download;
    call zonewise_restart_stale;
  }
}

sub vcl_synth {
  if (resp.status == 503) {
    call zonewise_restart_stale;
  }
}

sub vcl_backend_fetch {
  call zonewise_skip_refresh;
  call zonewise_start_attempt;
}

sub vcl_backend_error {
  call zonewise_give_up_buffering;
  call zonewise_hand_back;
}
