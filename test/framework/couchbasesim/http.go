package couchbasesim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"time"
)

// resetTime is how long an ejected node drops connections while its web server restarts.
const resetTime = 50 * time.Millisecond

// call is one request to one node.
type call struct {
	*http.Request
	site *Site
	node *node
	// cluster is nil on a blank node.
	*cluster
}

// reply has a body that is sent as JSON, unless it is text or nil.
type reply struct {
	status int
	body   any
}

type (
	text   string
	object = map[string]any
)

var (
	done      = reply{status: http.StatusOK}
	doneArray = reply{http.StatusOK, []string{}}
	noPool    = reply{http.StatusNotFound, "unknown pool"}
)

// The server's four shapes of error.

func badField(field, message string) reply {
	return reply{http.StatusBadRequest, object{"errors": object{field: message}}}
}

func badArray(format string, args ...any) reply {
	return reply{http.StatusBadRequest, []string{fmt.Sprintf(format, args...)}}
}

func badObject[T any](key string, value T) reply {
	return reply{http.StatusBadRequest, object{key: value}}
}

func badText(message string) reply { return reply{http.StatusBadRequest, text(message)} }

const groupsPath = "/pools/default/serverGroups"

type route struct {
	handle func(call) reply
	// blank is the reply of a node that is not initialised. If it is empty, handle gives that too.
	blank reply
}

var notProvisioned = badArray("Adding nodes to not provisioned nodes is not allowed.")

var routes = map[string]route{
	"GET /pools":                  {handle: call.getPools},
	"POST /nodeInit":              {handle: call.nodeInit},
	"POST /clusterInit":           {handle: call.clusterInit},
	"GET /pools/default":          {call.getPool, noPool},
	"POST /pools/default":         {call.configure, noPool},
	"GET /pools/default/tasks":    {call.getTasks, noPool},
	"GET /pools/default/buckets":  {call.getBuckets, noPool},
	"POST /pools/default/buckets": {call.createBucket, noPool},

	"POST /pools/default/buckets/{bucket}/controller/doFlush": {call.flushBucket, noPool},
	"GET /pools/default/buckets/{bucket}/docs/{key}":          {call.document, noPool},
	"POST /pools/default/buckets/{bucket}/docs/{key}":         {call.document, noPool},

	"POST /_p/query/query/service":           {call.query, noPool},
	"GET /indexStatus":                       {call.getIndexStatus, noPool},
	"GET /settings/indexes":                  {call.getIndexSettings, noPool},
	"POST /settings/indexes":                 {call.setIndexSettings, noPool},
	"GET /settings/autoFailover":             {call.getAutoFailover, noPool},
	"POST /settings/autoFailover":            {call.setAutoFailover, noPool},
	"GET " + groupsPath:                      {call.getGroups, noPool},
	"POST " + groupsPath:                     {call.createGroup, noPool},
	"PUT " + groupsPath:                      {call.moveNodes, noPool},
	"POST " + groupsPath + "/{id}/addNode":   {call.addNode, notProvisioned},
	"POST /controller/addNode":               {call.addNode, notProvisioned},
	"POST /controller/rebalance":             {call.startRebalance, noPool},
	"POST /controller/failOver":              {call.hardFailOver, noPool},
	"POST /controller/startGracefulFailover": {call.startGracefulFailOver, noPool},
	"POST /controller/setRecoveryType":       {call.setRecoveryType, noPool},
	"POST /controller/ejectNode":             {call.ejectNode, noPool},
}

// Handler returns the node's REST API.
func (s *Server) Handler() http.Handler {
	mux := http.NewServeMux()
	for pattern, route := range routes {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := r.ParseForm(); err != nil {
				badText(err.Error()).write(w)
				return
			}
			answer, hang := s.serve(route, r)
			if hang {
				<-r.Context().Done()
			}
			if answer.status == 0 {
				panic(http.ErrAbortHandler) // drops the connection
			}
			answer.write(w)
		})
	}
	return mux
}

func (s *Server) serve(route route, r *http.Request) (answer reply, hang bool) {
	defer s.site.lock()()
	n := s.node
	user, password, _ := r.BasicAuth()
	if r.Form.Has("allowUnsafe") {
		s.site.violate("%s was sent allowUnsafe", r.Pattern)
	}
	switch {
	case s.site.faults.Hang || !n.up() || time.Since(n.ejectedAt) < resetTime:
		return reply{}, s.site.faults.Hang
	case n.cluster == nil && route.blank.status != 0:
		return route.blank, false
	case n.cluster != nil && (user != n.cluster.user || password != n.cluster.password):
		return reply{status: http.StatusUnauthorized}, false
	}
	answer = route.handle(call{r, s.site, n, n.cluster})
	if r.Method != http.MethodGet && answer.status < http.StatusBadRequest {
		s.site.calls[r.Pattern]++
	}
	return answer, false
}

func (r reply) write(w http.ResponseWriter) {
	switch body := r.body.(type) {
	case nil:
		w.WriteHeader(r.status)
	case text:
		http.Error(w, string(body), r.status)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(r.status)
		_ = json.NewEncoder(w).Encode(body) // fails only if the caller has gone
	}
}

// unknownField returns a field of the form that is not among the known, or "".
func (c call) unknownField(known ...string) string {
	for field := range c.PostForm {
		if !slices.Contains(known, field) {
			return field
		}
	}
	return ""
}
