# X-Varnish-Cache tells a hit from a miss.

sub vcl_backend_response {
  # Stored with the object, this costs a hit less than if vcl_deliver set it.
  set beresp.http.X-Varnish-Cache = "HIT";
}

sub vcl_backend_error {
  set beresp.http.X-Varnish-Cache = "HIT";
}

sub vcl_deliver {
  if (obj.hits == 0) {
    set resp.http.X-Varnish-Cache = "MISS";
  }
}
