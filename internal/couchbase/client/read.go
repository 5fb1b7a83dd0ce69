package client

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/zonewise/zonewise/internal/couchbase"
)

// UUID returns the identity of the node's cluster, or "" for a node that is not initialised.
func (c Client) UUID(ctx context.Context) (string, error) {
	pools, err := get[struct{ UUID json.RawMessage }](ctx, c, "/pools")
	if err != nil || string(pools.UUID) == "[]" {
		return "", err
	}
	// Only a plain "no" may count as blank, since a blank node may be overwritten.
	var uuid string
	if json.Unmarshal(pools.UUID, &uuid) != nil || uuid == "" || len(uuid) > 64 {
		return "", errors.New("GET /pools: not a reply of Couchbase's: it has no uuid")
	}
	return uuid, nil
}

// Pool returns the node's view of its cluster.
func (c Client) Pool(ctx context.Context) (couchbase.Pool, error) {
	return get[couchbase.Pool](ctx, c, "/pools/default")
}

// RebalanceTask returns the state of the current or last rebalance.
func (c Client) RebalanceTask(ctx context.Context) (couchbase.Task, error) {
	// Tasks of other types use the same field names for other shapes.
	tasks, err := get[[]json.RawMessage](ctx, c, "/pools/default/tasks")
	if err != nil {
		return couchbase.Task{}, err
	}
	for _, text := range tasks {
		var task couchbase.Task
		if json.Unmarshal(text, &task) == nil && task.Type == "rebalance" {
			task.Error = c.quote(task.Error)
			return task, nil
		}
	}
	return couchbase.Task{}, errors.New("GET /pools/default/tasks: there is no rebalance task")
}

// Buckets returns every bucket.
func (c Client) Buckets(ctx context.Context) ([]couchbase.Bucket, error) {
	return get[[]couchbase.Bucket](ctx, c, "/pools/default/buckets")
}

// AutoFailover returns the auto-failover settings.
func (c Client) AutoFailover(ctx context.Context) (couchbase.AutoFailover, error) {
	return get[couchbase.AutoFailover](ctx, c, "/settings/autoFailover")
}

// Indexes returns the replicas of every secondary index.
func (c Client) Indexes(ctx context.Context) (couchbase.IndexStatus, error) {
	return get[couchbase.IndexStatus](ctx, c, "/indexStatus")
}

// IndexSettings returns the index service's settings.
func (c Client) IndexSettings(ctx context.Context) (couchbase.IndexSettings, error) {
	return get[couchbase.IndexSettings](ctx, c, "/settings/indexes")
}
