package servergroups

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/test/framework"
)

// documents is enough for every vBucket to have one.
const documents = 200

// couchbaseAdmin is a person at Couchbase's console.
type couchbaseAdmin struct{ couchbaseclient.Client }

func newAdmin(ip string, secret *corev1.Secret) couchbaseAdmin {
	return couchbaseAdmin{couchbaseclient.Client{
		Transport: &http.Transport{DisableKeepAlives: true}, Address: ip + ":8091",
		Credentials: couchbaseclient.Credentials{Username: string(secret.Data["username"]), Password: string(secret.Data["password"])},
	}}
}

// call fails the test unless the server accepts the request.
func (a couchbaseAdmin) call(t testing.TB, method, path string, form url.Values) []byte {
	t.Helper()
	request := framework.Must(http.NewRequest(method, "http://"+a.Address+path, strings.NewReader(form.Encode())))(t)
	request.SetBasicAuth(a.Credentials.Username, a.Credentials.Password)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := a.Transport.RoundTrip(request)
	framework.Check(t, err)
	defer response.Body.Close()
	reply := framework.Must(io.ReadAll(response.Body))(t)
	if response.StatusCode >= http.StatusBadRequest {
		t.Fatalf("%s %s: %s %s", method, path, response.Status, reply)
	}
	return reply
}

func (a couchbaseAdmin) createBucket(t testing.TB, name, replicas string) {
	t.Helper()
	a.call(t, http.MethodPost, "/pools/default/buckets", url.Values{"name": {name}, "replicaNumber": {replicas}})
}

func (a couchbaseAdmin) query(t testing.TB, statement string) {
	t.Helper()
	a.call(t, http.MethodPost, "/_p/query/query/service", url.Values{"statement": {statement}})
}

func documentPath(i int) string { return fmt.Sprint("/pools/default/buckets/default/docs/order-", i) }

func (a couchbaseAdmin) writeDocuments(t testing.TB) {
	t.Helper()
	for i := range documents {
		a.call(t, http.MethodPost, documentPath(i), url.Values{"value": {fmt.Sprint(i)}})
	}
}

func (a couchbaseAdmin) expectDocuments(t testing.TB) {
	t.Helper()
	for i := range documents {
		var document struct{ JSON string }
		framework.Check(t, json.Unmarshal(a.call(t, http.MethodGet, documentPath(i), nil), &document))
		framework.Equal(t, documentPath(i), document.JSON, fmt.Sprint(i))
	}
}
