# Rules that stand before the line that includes this file run before these, and the others after.
# No header or URL lets a request slip past those later rules: passes and pipes are in v1/last.vcl.

include "zonewise/v1/privacy.vcl";
include "zonewise/v1/retries.vcl";
include "zonewise/v1/stale.vcl";
include "zonewise/v1/health.vcl";
include "zonewise/v1/bodies.vcl";
include "zonewise/v1/downloads.vcl";
include "zonewise/v1/esi.vcl";
include "zonewise/v1/websockets.vcl";
include "zonewise/v1/hits.vcl";
include "zonewise/v1/tags.vcl";
