package servergroups

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	couchbaseclient "github.com/zonewise/zonewise/internal/couchbase/client"
	"github.com/zonewise/zonewise/test/framework"
)

// couchbaseAdmin is a person at Couchbase's console.
type couchbaseAdmin struct{ couchbaseclient.Client }

func newAdmin(ip string, secret *corev1.Secret) couchbaseAdmin {
	return couchbaseAdmin{couchbaseclient.Client{
		Transport: &http.Transport{DisableKeepAlives: true}, Address: ip + ":8091",
		Credentials: couchbaseclient.Credentials{Username: string(secret.Data["username"]), Password: string(secret.Data["password"])},
	}}
}

func (a couchbaseAdmin) createBucket(t testing.TB, name, replicas string) {
	t.Helper()
	form := url.Values{"name": {name}, "replicaNumber": {replicas}}
	request := framework.Must(http.NewRequest(http.MethodPost, "http://"+a.Address+"/pools/default/buckets", strings.NewReader(form.Encode())))(t)
	request.SetBasicAuth(a.Credentials.Username, a.Credentials.Password)
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	response, err := a.Transport.RoundTrip(request)
	framework.Check(t, err)
	defer response.Body.Close()
	framework.Equal(t, "status of creating a bucket", response.StatusCode, http.StatusAccepted)
}
