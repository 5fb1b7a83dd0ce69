# Which requests may share a response.

sub vcl_recv {
  if (req.http.Cookie && (req.method == "GET" || req.method == "HEAD")) {
    std.collect(req.http.Cookie, "; ");
    # Beside any other cookie they stay, since that request goes to a backend anyway.
    if (req.http.Cookie !~ "(?:^|;)\s*+(?!(?:{{ .IgnoredCookies }})\s*=)[^;]") {
      unset req.http.Cookie;
    }
  }
}

sub zonewise_pass_identified {
  if ({{ range $i, $name := .IdentityHeaders }}{{ if $i }} ||
      {{ end }}req.http.{{ $name }}{{ end }}) {
    # The built-in rules cache no other method, and refuse or pipe some.
    if (req.method == "GET" || req.method == "HEAD") {
      return (pass);
    }
  }
}
