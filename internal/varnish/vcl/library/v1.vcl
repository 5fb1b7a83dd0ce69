# Rules that stand before the line that includes this file run before these, and the others after.
# Nothing here keeps a request from those later rules: what does is in v1/last.vcl.

include "zonewise/v1/health.vcl";
include "zonewise/v1/retries.vcl";
include "zonewise/v1/hits.vcl";
