package faults

import (
	"net/http"
	"strings"
)

// TransportFunc makes a transport of a function.
type TransportFunc func(*http.Request) (*http.Response, error)

// RoundTrip calls f.
func (f TransportFunc) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// Call describes a request in RBAC's words. For a server other than Kubernetes only Verb
// and Path are set.
type Call struct {
	Verb string
	// Resource includes a subresource, as in "pods/status".
	Resource        string
	Namespace, Name string
	Path            string
}

func (c Call) String() string { return c.Verb + " " + c.Path }

func (c Call) isWrite() bool {
	read := c.Verb == "get" || c.Verb == "list" || c.Verb == "watch"
	return !read && c.Resource != "events" && c.Resource != "leases"
}

var verbs = map[string]string{
	http.MethodGet: "get", http.MethodPost: "create", http.MethodPut: "update",
	http.MethodPatch: "patch", http.MethodDelete: "delete",
}

// Describe says what a request asks for.
func Describe(request *http.Request) Call {
	call := Call{Verb: verbs[request.Method], Path: request.URL.Path}
	parts := strings.Split(strings.Trim(call.Path, "/"), "/")
	switch {
	case parts[0] == "api" && len(parts) > 2:
		parts = parts[2:]
	case parts[0] == "apis" && len(parts) > 3:
		parts = parts[3:]
	default:
		return call
	}
	if parts[0] == "namespaces" && len(parts) > 2 {
		call.Namespace, parts = parts[1], parts[2:]
	}
	call.Resource = parts[0]
	if len(parts) > 1 {
		call.Name = parts[1]
	}
	if len(parts) > 2 {
		call.Resource += "/" + parts[2]
	}
	if call.Verb == "get" && call.Name == "" {
		call.Verb = "list"
		if request.URL.Query().Get("watch") == "true" {
			call.Verb = "watch"
		}
	}
	return call
}
