vcl 4.1;

# This file is yours to edit. Rules above the include run before the library's, and rules below it
# after them. "kubectl zonewise vcl NAME" prints the library.

include "zonewise/v1.vcl"; # comes with the agent: if it is missing, give the operator a newer --agent-image, or none, and delete this pod

# sub vcl_recv {
#   if (req.url ~ "^/admin(/|$)") {
#     return (synth(403));
#   }
# }
