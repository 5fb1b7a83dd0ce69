package dashboard

type chart struct {
	title, description, unit string
	queries                  []query
}

// query is PromQL in which PODS stands for the chosen pods' labels and [RATE] for Grafana's rate interval.
type query struct{ legend, expr string }

// charts go from what clients see, through the backends, to Varnish's own health.
var charts = []chart{
	{"Requests", "Requests from clients, and those of them that reached a backend.", "reqps", []query{
		{"from clients", `sum(rate(varnish_main_client_req{PODS}[RATE]))`},
		{"to backends", `sum(rate(varnish_main_backend_req{PODS}[RATE]))`},
	}},
	{"Hit ratio", "The share of cache lookups that found an object.", "percentunit", []query{
		{"{{pod}}", `rate(varnish_main_cache_hit{PODS}[RATE]) / (rate(varnish_main_cache_hit{PODS}[RATE]) + rate(varnish_main_cache_miss{PODS}[RATE]))`},
	}},
	{"Failures", "Failed fetches include those that a retry made good.", "reqps", []query{
		{"failed fetches", `sum(rate(varnish_main_fetch{PODS,type="failed"}[RATE]))`},
		{"failed backend connections", `sum(rate(varnish_main_backend_fail{PODS}[RATE]))`},
		{"dropped requests", `sum(rate(varnish_main_req_dropped{PODS}[RATE]))`},
	}},
	{"Cross-zone share", "The share of a pod's backend requests that its weights send to other zones.", "percentunit", []query{
		{"{{pod}}", `zonewise_agent_cross_zone_ratio{PODS}`},
	}},
	{"Backends by zone", "Backends that receive traffic.", "short", []query{
		{"{{zone}}", `max by (zone) (zonewise_agent_backends{PODS})`},
	}},
	{"Busiest backends", "Requests to the ten busiest backends.", "reqps", []query{
		{"{{backend}}", `topk(10, sum by (backend) (rate(varnish_backend_req{PODS}[RATE])))`},
	}},
	{"Bandwidth", "Response bodies sent to clients, and read from backends.", "Bps", []query{
		{"to clients", `sum(rate(varnish_main_s_resp_bodybytes{PODS}[RATE]))`},
		{"from backends", `sum(rate(varnish_backend_beresp_bodybytes{PODS}[RATE]))`},
	}},
	{"Cache memory", "Bytes in use, by storage.", "bytes", []query{
		{"{{pod}} {{type}}", `varnish_sma_g_bytes{PODS}`},
	}},
	{"Objects leaving the cache", "Evictions mean that the cache is too small for its objects' lifetimes.", "ops", []query{
		{"expired", `sum(rate(varnish_main_n_expired{PODS}[RATE]))`},
		{"evicted", `sum(rate(varnish_main_n_lru_nuked{PODS}[RATE]))`},
	}},
	{"Pods", "Pods whose varnishd runs, and pods that cannot load the current VCL.", "short", []query{
		{"running", `sum(varnish_up{PODS})`},
		{"with a VCL error", `sum(varnish_vcl_compilation_error{PODS})`},
	}},
	{"Changes", "VCL reloads, and backends that were switched without one.", "ops", []query{
		{"reloads: {{result}}", `sum by (result) (rate(zonewise_agent_reloads_total{PODS}[RATE]))`},
		{"backend switches", `sum(rate(zonewise_agent_backend_switches_total{PODS}[RATE]))`},
	}},
	{"Threads", "A queue means that requests wait for a worker thread.", "short", []query{
		{"threads", `sum(varnish_main_threads{PODS})`},
		{"queued", `sum(varnish_main_thread_queue_len{PODS})`},
	}},
}
