vcl 4.1;

# In each zone, a URL is cached on one pod only. So the memory of a zone's pods adds up, the
# backends see one miss from each zone, and no hit leaves its zone.

sub vcl_backend_response {
  # The library would report each request that is passed to the owner as a miss.
  unset beresp.http.X-Owner-Cache;
  if (bereq.http.X-Varnish-Forwarded && beresp.http.X-Varnish-Cache) {
    set beresp.http.X-Owner-Cache = beresp.http.X-Varnish-Cache;
  }
}

include "zonewise/v1.vcl";
include "pods.vcl";

sub vcl_recv {
  # A request takes one hop at most, also while two pods disagree on its owner.
  if (req.http.X-Varnish-Forwarded) {
    unset req.http.X-Varnish-Forwarded;
  } else if ((req.method == "GET" || req.method == "HEAD") && !req.http.Cookie && !req.http.Authorization && !req.http.Upgrade) {
    call pass_to_owner;
  }
}

sub vcl_backend_error {
  # The owner has failed and is not marked sick yet.
  if (bereq.http.X-Varnish-Forwarded) {
    unset bereq.http.X-Varnish-Forwarded;
    set bereq.backend = container_rr.backend();
    return (retry);
  }
}

sub vcl_deliver {
  if (resp.http.X-Owner-Cache) {
    set resp.http.X-Varnish-Cache = resp.http.X-Owner-Cache;
    unset resp.http.X-Owner-Cache;
  }
}
