package client

import (
	"context"
	"maps"
	"net/url"
	"strconv"
	"strings"

	"github.com/zonewise/zonewise/internal/couchbase"
)

func nodeForm(n couchbase.NodeSetup) url.Values {
	form := url.Values{"hostname": {n.Host}, "analyticsPath": n.AnalyticsPaths}
	if n.DataPath != "" {
		form.Set("dataPath", n.DataPath)
	}
	if n.IndexPath != "" {
		form.Set("indexPath", n.IndexPath)
	}
	if n.IPv6 {
		form.Set("afamily", "ipv6")
	}
	return form
}

// settingsForm leaves out the query quota, which older servers refuse.
func settingsForm(s couchbase.Settings) url.Values {
	number := func(mib int64) []string { return []string{strconv.FormatInt(mib, 10)} }
	return url.Values{
		"clusterName": {s.ClusterName}, "memoryQuota": number(s.DataQuota), "indexMemoryQuota": number(s.IndexQuota),
		"ftsMemoryQuota": number(s.SearchQuota), "eventingMemoryQuota": number(s.EventingQuota), "cbasMemoryQuota": number(s.AnalyticsQuota),
	}
}

// InitNode names a blank node and sets its paths.
func (c Client) InitNode(ctx context.Context, node couchbase.NodeSetup) error {
	return c.post(ctx, "/nodeInit", nodeForm(node))
}

// InitCluster makes a blank node the first of a new cluster, with the client's credentials.
func (c Client) InitCluster(ctx context.Context, node couchbase.NodeSetup, settings couchbase.Settings, indexStorageMode string) error {
	form := url.Values{
		"username": {c.Credentials.Username}, "password": {c.Credentials.Password}, "port": {"SAME"},
		"services": {strings.Join(node.Services, ",")}, "indexerStorageMode": {indexStorageMode}, "sendStats": {"false"},
	}
	maps.Copy(form, nodeForm(node))
	maps.Copy(form, settingsForm(settings))
	return c.post(ctx, "/clusterInit", form)
}

// Configure sets the cluster's name and quotas.
func (c Client) Configure(ctx context.Context, settings couchbase.Settings) error {
	form := settingsForm(settings)
	if settings.QueryQuota != nil {
		form.Set("queryMemoryQuota", strconv.FormatInt(*settings.QueryQuota, 10))
	}
	return c.post(ctx, "/pools/default", form)
}

// SetAutoFailover sets when the server fails nodes over by itself.
func (c Client) SetAutoFailover(ctx context.Context, settings couchbase.AutoFailover) error {
	form := url.Values{
		"enabled": {strconv.FormatBool(settings.Enabled)}, "timeout": {strconv.Itoa(settings.Timeout)},
		"failoverOnDataDiskIssues[enabled]": {strconv.FormatBool(settings.DiskIssues.Enabled)},
	}
	if settings.MaxCount > 0 {
		form.Set("maxCount", strconv.Itoa(settings.MaxCount))
	}
	if settings.DiskIssues.Enabled {
		form.Set("failoverOnDataDiskIssues[timePeriod]", strconv.Itoa(settings.DiskIssues.TimePeriod))
	}
	return c.post(ctx, "/settings/autoFailover", form)
}

// SetIndexSettings sets how many replicas new indexes get.
func (c Client) SetIndexSettings(ctx context.Context, settings couchbase.IndexSettings) error {
	return c.post(ctx, "/settings/indexes", url.Values{"numReplica": {strconv.Itoa(int(settings.Replicas))}})
}

// AddNode joins a node to the cluster, in group, or in the first group if that is nil.
// Joining discards all that the node holds, so the caller must know it to be blank.
func (c Client) AddNode(ctx context.Context, group *couchbase.Group, node couchbase.NodeSetup) error {
	path := "/controller/addNode"
	if group != nil {
		path = group.URI + "/addNode"
	}
	return c.post(ctx, path, url.Values{
		"hostname": {node.Host}, "services": {strings.Join(node.Services, ",")},
		"user": {c.Credentials.Username}, "password": {c.Credentials.Password},
	})
}

// Rebalance starts a rebalance. Known lists every node, by OTP name. Besides those in eject,
// the server ejects every node that is failed over and has no recovery set.
func (c Client) Rebalance(ctx context.Context, known, eject []string) error {
	return c.post(ctx, "/controller/rebalance", url.Values{
		"knownNodes": {strings.Join(known, ",")}, "ejectedNodes": {strings.Join(eject, ",")},
	})
}

// FailOver fails nodes over together. The server does not check that their data has other copies.
func (c Client) FailOver(ctx context.Context, otpNodes []string) error {
	return c.post(ctx, "/controller/failOver", url.Values{"otpNode": otpNodes})
}

// FailOverGracefully starts to move a data node's active vBuckets to their replicas, and then
// fails it over. It runs as a rebalance does.
func (c Client) FailOverGracefully(ctx context.Context, otpNode string) error {
	return c.post(ctx, "/controller/startGracefulFailover", url.Values{"otpNode": {otpNode}})
}

// Recover marks a failed-over node to return with the next rebalance.
func (c Client) Recover(ctx context.Context, otpNode string, recovery couchbase.Recovery) error {
	return c.post(ctx, "/controller/setRecoveryType", url.Values{"otpNode": {otpNode}, "recoveryType": {string(recovery)}})
}

// Eject takes a node that is not active out of the cluster at once.
func (c Client) Eject(ctx context.Context, otpNode string) error {
	return c.post(ctx, "/controller/ejectNode", url.Values{"otpNode": {otpNode}})
}
