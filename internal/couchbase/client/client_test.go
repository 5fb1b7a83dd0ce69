package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"github.com/zonewise/zonewise/internal/couchbase"
	"github.com/zonewise/zonewise/internal/couchbase/client"
)

const password = "s3cret &=é"

// node gives one reply to everything, and keeps what it was asked.
type node struct {
	status   int
	body     string
	requests []string
	hosts    map[string]bool
}

func replying(status int, body string) (client.Client, *node) {
	n := &node{status: status, body: body, hosts: map[string]bool{}}
	return client.Client{Transport: n, Address: "node:8091", Credentials: client.Credentials{Username: "admin", Password: password}}, n
}

func (n *node) RoundTrip(request *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(request.Body)
	n.requests = append(n.requests, strings.TrimSpace(fmt.Sprintf("%s %s %s", request.Method, request.URL.RequestURI(), body)))
	n.hosts[request.URL.Host] = true
	return &http.Response{StatusCode: n.status, Body: io.NopCloser(strings.NewReader(n.body))}, err
}

// The replies in these tests have the shapes of the server's, with fields that we do not read.
const (
	poolReply = `{"name":"default","clusterName":"db","balanced":false,"rebalanceStatus":"none","counters":{},
		"memoryQuota":512,"indexMemoryQuota":256,"ftsMemoryQuota":257,"eventingMemoryQuota":258,"cbasMemoryQuota":1024,
		"nodes":[{"otpNode":"ns_1@one.db","hostname":"one.db:8091","clusterMembership":"active","status":"healthy","recoveryType":"none",
			"services":["kv","n1ql"],"serverGroup":"a","thisNode":true,"uptime":"12","ports":{"direct":11210}},
		{"otpNode":"ns_1@two.db","clusterMembership":"inactiveAdded","status":"warmup","recoveryType":"delta","version":"unknown"}]}`
	tasksReply = `[{"type":"xdcr","status":"running","progress":{"n":1}},
		{"type":"rebalance","subtype":"rebalance","status":"notRunning","statusIsStale":true,"errorMessage":"Rebalance\nfailed."}]`
	bucketsReply = `[{"name":"orders","vBucketServerMap":{"numReplicas":1,"serverList":["one.db:11210","two.db:11210"],"vBucketMap":[[0,1],[1,-1],[-1,-1]]}},
		{"name":"sessions","bucketType":"memcached"}]`
	groupsReply = `{"uri":"/pools/default/serverGroups?rev=7","groups":[
		{"name":"Group 1","uri":"/pools/default/serverGroups/0","nodes":[{"otpNode":"ns_1@one.db","status":"healthy"}]},
		{"name":"a","uri":"/pools/default/serverGroups/f3","nodes":[{"otpNode":"ns_1@two.db"}]}]}`
	autoFailoverReply = `{"enabled":true,"timeout":120,"count":1,"disableMaxCount":true,"failoverOnDataDiskIssues":{"enabled":false,"timePeriod":60}}`
)

func read[T any](t *testing.T, call func(client.Client, context.Context) (T, error), reply string) T {
	t.Helper()
	c, _ := replying(http.StatusOK, reply)
	value, err := call(c, t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return value
}

func expect[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestReads(t *testing.T) {
	pool := read(t, client.Client.Pool, poolReply)
	expect(t, pool, couchbase.Pool{
		Settings:        couchbase.Settings{ClusterName: "db", DataQuota: 512, IndexQuota: 256, SearchQuota: 257, EventingQuota: 258, AnalyticsQuota: 1024},
		RebalanceStatus: "none",
		Nodes: []couchbase.Node{
			{OTPNode: "ns_1@one.db", Membership: couchbase.Active, Status: couchbase.Healthy, Recovery: "none", Services: []string{"kv", "n1ql"}, ServerGroup: "a", ThisNode: true},
			{OTPNode: "ns_1@two.db", Membership: couchbase.Added, Status: couchbase.WarmingUp, Recovery: couchbase.DeltaRecovery, Version: "unknown"},
		},
	})
	expect(t, fmt.Sprint(pool.Nodes[1].Host(), " ", pool.Nodes[0].Recovering(), pool.Nodes[1].Recovering()), "two.db false true")

	task := read(t, client.Client.RebalanceTask, tasksReply)
	expect(t, task, couchbase.Task{Type: "rebalance", Subtype: "rebalance", Status: "notRunning", Stale: true, Error: "Rebalance failed."})
	expect(t, task.Idle(), false)

	expect(t, read(t, client.Client.Buckets, bucketsReply), []couchbase.Bucket{
		{Name: "orders", Replicas: 1, VBuckets: [][]string{{"one.db", "two.db"}, {"two.db", ""}, {"", ""}}}, {Name: "sessions"},
	})

	want := couchbase.AutoFailover{Enabled: true, Timeout: 120, Count: 1}
	want.DiskIssues.TimePeriod = 60
	expect(t, read(t, client.Client.AutoFailover, autoFailoverReply), want)
}

func TestIndexPartitions(t *testing.T) {
	entry := func(name, keys, status, rest string) string {
		return fmt.Sprintf(`{"id":18446744073709551615,"indexName":%q,"bucket":"b","status":%q,"definition":%q,%s}`,
			name, status, fmt.Sprintf("CREATE INDEX `%s` ON `b`(%s) WITH {  \"nodes\":[ %q ] }", name, keys, name), rest)
	}
	status := read(t, client.Client.Indexes, `{"warnings":[],"indexes":[`+strings.Join([]string{
		entry("twin", "x", "Ready", `"hosts":["two:8091"]`), entry("first", "x", "Ready", `"hosts":["one:8091"]`),
		entry("building", "y", "Ready", `"hosts":["one:8091"]`), entry("building", "y", "Building", `"hosts":["two:8091"]`),
		entry("deferred", "x", "Created", `"scope":"s","collection":"c","hosts":["two:8091"]`),
		entry("split", "z", "Ready", `"numPartition":2,"partitionMap":{"one:8091":[1],"two:8091":[2]}`),
		entry("split", "z", "Ready", `"numPartition":2,"partitionMap":{"two:8091":[1],"three:8091":[2]}`),
	}, ",")+`]}`)
	var got []string
	for _, partition := range status.Partitions() {
		got = append(got, fmt.Sprint(partition))
	}
	slices.Sort(got)
	expect(t, got, []string{"{b.building [one]}", "{b.first [one two]}", "{b.s.c.deferred [two]}", "{b.split [one two]}", "{b.split [three two]}"})
	expect(t, status.Current(), true)
	for _, reply := range []string{`{"warnings":["Cannot communicate with indexer process."]}`, `{"indexes":[{"stale":true}]}`} {
		expect(t, new(read(t, client.Client.Indexes, reply)).Current(), false)
	}
}

func TestOnlyAPlainNoCountsAsBlank(t *testing.T) {
	expect(t, read(t, client.Client.UUID, `{"pools":[],"uuid":[],"settings":[]}`), "")
	expect(t, read(t, client.Client.UUID, `{"uuid":"f66f","settings":{}}`), "f66f")
	for _, reply := range []string{``, `{}`, `null`, `{"uuid":""}`, `{"uuid":null}`, `{"uuid":["f66f"]}`, `<html>It works</html>`} {
		c, _ := replying(http.StatusOK, reply)
		if uuid, err := c.UUID(t.Context()); err == nil {
			t.Errorf("%s was read as the UUID %q", reply, uuid)
		}
	}
}

func TestQuorum(t *testing.T) {
	nodes := map[rune]couchbase.Node{
		'T': {Membership: couchbase.Active, Status: couchbase.Healthy, ThisNode: true},
		't': {Membership: couchbase.FailedOver, Status: couchbase.Healthy, ThisNode: true},
		'h': {Membership: couchbase.Active, Status: couchbase.Healthy},
		'w': {Membership: couchbase.Active, Status: couchbase.WarmingUp},
		'd': {Membership: couchbase.Active, Status: couchbase.Unhealthy},
		'a': {Membership: couchbase.Added, Status: couchbase.Healthy},
		'f': {Membership: couchbase.FailedOver, Status: couchbase.Unhealthy},
	}
	for letters, want := range map[string]bool{"T": true, "Td": false, "Thd": true, "Twd": true, "Tad": false, "Tff": true, "Thdd": false, "thh": false} {
		var pool couchbase.Pool
		for _, letter := range letters {
			pool.Nodes = append(pool.Nodes, nodes[letter])
		}
		if pool.HasQuorum() != want {
			t.Errorf("%s: want %t", letters, want)
		}
	}
}

func TestWrites(t *testing.T) {
	ctx, groups := t.Context(), read(t, client.Client.Groups, groupsReply)
	c, server := replying(http.StatusOK, "")
	setup := couchbase.NodeSetup{Host: "one.db", Services: []string{"kv", "cbas"}, DataPath: "/d", AnalyticsPaths: []string{"/a", "/b"}}
	settings := couchbase.Settings{ClusterName: "a&b", DataQuota: 1, IndexQuota: 2, SearchQuota: 3, EventingQuota: 4, AnalyticsQuota: 5, QueryQuota: new(int64(6))}
	for _, err := range []error{
		c.InitNode(ctx, setup),
		c.InitCluster(ctx, couchbase.NodeSetup{Host: "one.db", Services: []string{"kv"}}, settings, "plasma"),
		c.Configure(ctx, settings),
		c.SetAutoFailover(ctx, couchbase.AutoFailover{Enabled: true, Timeout: 30}),
		c.AddNode(ctx, groups.Find("a"), setup),
		c.MoveNodes(ctx, groups, map[string]string{"ns_1@one.db": "a"}),
		c.Rebalance(ctx, []string{"x", "y"}, []string{"y"}),
		c.FailOver(ctx, []string{"x", "y"}),
		c.FailOverGracefully(ctx, "x"),
		c.SetIndexSettings(ctx, couchbase.IndexSettings{Replicas: 2}),
		c.Recover(ctx, "x", couchbase.DeltaRecovery),
		c.Eject(ctx, "x"),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	const quotas = "cbasMemoryQuota=5&clusterName=a%26b&eventingMemoryQuota=4&ftsMemoryQuota=3&"
	secret := "password=" + url.QueryEscape(password)
	expect(t, server.requests, []string{
		"POST /nodeInit analyticsPath=%2Fa&analyticsPath=%2Fb&dataPath=%2Fd&hostname=one.db",
		"POST /clusterInit " + quotas + "hostname=one.db&indexMemoryQuota=2&indexerStorageMode=plasma&memoryQuota=1&" + secret + "&port=SAME&sendStats=false&services=kv&username=admin",
		"POST /pools/default " + quotas + "indexMemoryQuota=2&memoryQuota=1&queryMemoryQuota=6",
		"POST /settings/autoFailover enabled=true&failoverOnDataDiskIssues%5Benabled%5D=false&timeout=30",
		"POST /pools/default/serverGroups/f3/addNode hostname=one.db&" + secret + "&services=kv%2Ccbas&user=admin",
		`PUT /pools/default/serverGroups?rev=7 {"groups":[{"name":"Group 1","uri":"/pools/default/serverGroups/0","nodes":[]},` +
			`{"name":"a","uri":"/pools/default/serverGroups/f3","nodes":[{"otpNode":"ns_1@one.db"},{"otpNode":"ns_1@two.db"}]}]}`,
		"POST /controller/rebalance ejectedNodes=y&knownNodes=x%2Cy",
		"POST /controller/failOver otpNode=x&otpNode=y",
		"POST /controller/startGracefulFailover otpNode=x",
		"POST /settings/indexes numReplica=2",
		"POST /controller/setRecoveryType otpNode=x&recoveryType=delta",
		"POST /controller/ejectNode otpNode=x",
	})
}

func TestErrors(t *testing.T) {
	create := func(status int, reply string) error {
		c, _ := replying(status, reply)
		return c.CreateGroup(t.Context(), "a")
	}
	for reply, want := range map[string]string{
		`{"errors":{"_":"Total quota exceeds"}}`:      `400 Bad Request {"errors":{"_":"Total quota exceeds"}}`,
		`["Hostname is required."]`:                   `400 Bad Request ["Hostname is required."]`,
		"requires\r\n enterprise edition\n":           `400 Bad Request requires enterprise edition`,
		password + " or " + url.QueryEscape(password): `400 Bad Request *** or ***`,
		"x" + strings.Repeat("é", 500):                `400 Bad Request x` + strings.Repeat("é", 199),
	} {
		expect(t, fmt.Sprint(create(http.StatusBadRequest, reply)), "POST /pools/default/serverGroups: Couchbase answered "+want)
	}
	expect(t, create(http.StatusBadRequest, `{"name":"already exists"}`), nil)
	expect(t, errors.Is(create(http.StatusUnauthorized, ""), couchbase.ErrUnauthorized), true)
	expect(t, client.IsDeltaRecoveryImpossible(create(http.StatusBadRequest, `{"deltaRecoveryNotPossible":1}`)), true)
	expect(t, client.IsDeltaRecoveryImpossible(create(http.StatusBadRequest, `{"mismatch":1}`)), false)
	expect(t, fmt.Sprint(create(http.StatusOK, strings.Repeat(" ", 32<<20+1))), "POST /pools/default/serverGroups: the reply is larger than 32 MiB")
}

func serve(t *testing.T, handler http.HandlerFunc) client.Client {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return client.Client{Transport: client.NewTransport(), Address: server.Listener.Addr().String()}
}

func TestRedirectIsNotFollowed(t *testing.T) {
	other := serve(t, func(http.ResponseWriter, *http.Request) { t.Error("the credentials went to another server") })
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "http://"+other.Address+"/pools", http.StatusTemporaryRedirect)
	})
	if _, err := c.UUID(t.Context()); err == nil || !strings.Contains(err.Error(), "307") {
		t.Errorf("got %v", err)
	}
}

func TestTheSameFailureReadsTheSame(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, _ *http.Request) {
		if connection, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_ = connection.(*net.TCPConn).SetLinger(0) // closing then resets it
			connection.Close()
		}
	})
	_, err := c.UUID(t.Context())
	expect(t, fmt.Sprint(err), "GET /pools: read tcp "+c.Address+": read: connection reset by peer")
}

// Whatever a node replies, nothing panics, nothing goes to another host, and errors are fit for status.
func FuzzReplies(f *testing.F) {
	for _, reply := range []string{
		poolReply, tasksReply, bucketsReply, groupsReply, autoFailoverReply, `{"uuid":[]}`,
		`[{"vBucketServerMap":{"serverList":["one"],"vBucketMap":[[1],[]]}}]`,
		`{"uri":"@other/","groups":[{"name":"a","uri":".other/"}]}`,
	} {
		f.Add(reply, false)
		f.Add(reply, true)
	}
	f.Fuzz(func(t *testing.T, reply string, refuse bool) {
		c, server := replying(http.StatusOK, reply)
		if refuse {
			server.status = http.StatusBadRequest
		}
		ctx := t.Context()
		_, uuidErr := c.UUID(ctx)
		_, poolErr := c.Pool(ctx)
		_, taskErr := c.RebalanceTask(ctx)
		_, settingsErr := c.AutoFailover(ctx)
		buckets, bucketsErr := c.Buckets(ctx)
		groups, groupsErr := c.Groups(ctx)
		for _, err := range []error{
			uuidErr, poolErr, taskErr, settingsErr, bucketsErr, groupsErr,
			c.MoveNodes(ctx, groups, nil), c.AddNode(ctx, groups.Find("a"), couchbase.NodeSetup{}),
		} {
			if text := fmt.Sprint(err); len(text) > 2000 || !utf8.ValidString(text) || strings.Contains(text, password) {
				t.Errorf("unfit for status: %.3000q", text)
			}
		}
		for _, bucket := range buckets {
			for _, copies := range bucket.VBuckets {
				if bucketsErr == nil && len(copies) == 0 {
					t.Error("a vBucket has no place for its active copy")
				}
			}
		}
		expect(t, server.hosts, map[string]bool{c.Address: true})
	})
}
