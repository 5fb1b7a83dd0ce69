# The agent includes this file at the end of the entrypoint. Like Varnish's built-in rules, which
# follow, it decides what no other rule has.

sub vcl_recv {
  if (req.http.Upgrade) {
    call zonewise_pipe_websocket;
  }
  if (req.method != "GET") {
    call zonewise_pipe_empty_post;
  }
  call zonewise_pass_identified;
}

sub vcl_backend_response {
  call zonewise_keep_for_errors;
  call zonewise_store_or_stream;
}
