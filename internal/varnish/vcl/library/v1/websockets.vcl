# Websockets.

sub zonewise_pipe_websocket {
  if (req.http.Upgrade ~ "(?i)^websocket$" && req.method == "GET" && req.proto == "HTTP/1.1" && req.esi_level == 0) {
    if (!std.healthy(req.backend_hint)) {
      return (synth(503));
    }
    return (pipe);
  }
}

sub vcl_pipe {
  if (req.http.Upgrade ~ "(?i)^websocket$") {
    set bereq.http.Upgrade = req.http.Upgrade;
    # A backend that declines must hang up, or the client's next request would bypass every rule.
    set bereq.http.Connection = "Upgrade, close";
  }
}
