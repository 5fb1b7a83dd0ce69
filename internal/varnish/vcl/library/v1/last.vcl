# The agent includes this file at the end of the entrypoint. Like Varnish's built-in rules, which
# follow, it decides what no other rule has.
