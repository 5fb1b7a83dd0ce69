vcl 4.1;

# Each URL is cached on one pod only, so the pods' memory adds up and the backends see one miss.

include "pods.vcl";

sub vcl_recv {
  # A request takes one hop at most, also while two pods disagree on its owner.
  if (req.http.X-Varnish-Forwarded) {
    unset req.http.X-Varnish-Forwarded;
  } else if ((req.method == "GET" || req.method == "HEAD") && !req.http.Cookie && !req.http.Authorization) {
    call pass_to_owner;
  }
  set req.backend_hint = origin.backend();
}

sub vcl_backend_error {
  # The owner has failed and is not marked sick yet.
  if (bereq.http.X-Varnish-Forwarded) {
    unset bereq.http.X-Varnish-Forwarded;
    set bereq.backend = origin.backend();
    return (retry);
  }
}

sub vcl_deliver {
  if (obj.hits > 0) {
    set resp.http.X-Varnish-Cache = "HIT";
  } else if (!req.http.X-Varnish-Forwarded) {
    set resp.http.X-Varnish-Cache = "MISS";
  }
}
