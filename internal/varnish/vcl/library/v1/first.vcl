# The agent includes this file at the top of the entrypoint, so it runs before all other rules.

import directors;
import std;

include "zonewise/v1/backends.vcl";

sub vcl_recv {
  set req.backend_hint = container_rr.backend();
}
