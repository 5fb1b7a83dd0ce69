package couchbasesim

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
)

// index is a secondary index. Each of its holders has one replica.
type index struct {
	name, bucket, keys string
	replicas           int
	holders            []*node
}

// place keeps the replicas that are on nodes, and builds the others there, in other groups if it can.
func (x *index) place(nodes []*node) {
	x.holders = where(x.holders, func(n *node) bool { return slices.Contains(nodes, n) })
	for len(x.holders) <= x.replicas {
		free := where(nodes, func(n *node) bool { return n.has("index") && !slices.Contains(x.holders, n) })
		if len(free) == 0 {
			return
		}
		x.holders = append(x.holders, inOtherGroup(free, x.holders))
	}
}

// lastIndexOn returns the name of an index that only these nodes hold, or "".
func (c *cluster) lastIndexOn(nodes ...*node) string {
	for _, x := range c.indexes {
		if len(x.holders) > 0 && !slices.ContainsFunc(x.holders, func(n *node) bool { return !slices.Contains(nodes, n) }) {
			return x.name
		}
	}
	return ""
}

var createIndex = regexp.MustCompile(`^CREATE INDEX (\w+) ON (\w+)(\(.+\))$`)

// query knows one statement.
func (c call) query() reply {
	match := createIndex.FindStringSubmatch(c.PostForm.Get("statement"))
	if match == nil || c.findBucket(match[2]) == nil {
		return reply{http.StatusBadRequest, object{"status": "fatal"}}
	}
	if slices.ContainsFunc(c.indexes, func(x *index) bool { return x.name == match[1] }) {
		return reply{http.StatusConflict, object{"status": "errors", "errors": []object{{"msg": "The index " + match[1] + " already exists."}}}}
	}
	x := &index{name: match[1], bucket: match[2], keys: match[3], replicas: c.indexReplicas}
	if x.place(c.active()); len(x.holders) <= x.replicas {
		return reply{http.StatusInternalServerError, object{"status": "errors", "errors": []object{{"msg": "There are not enough indexer nodes"}}}}
	}
	c.indexes = append(c.indexes, x)
	return reply{http.StatusOK, object{"status": "success"}}
}

// getIndexStatus leaves out what is on a failed-over node, and calls stale what is on one that is down.
func (c call) getIndexStatus() reply {
	entries := []object{}
	for id, x := range c.indexes {
		for replica, n := range x.holders {
			if n.is(active) {
				entries = append(entries, object{
					"id": uint64(1<<63) + uint64(id), "indexName": x.name, "index": x.name, "bucket": x.bucket, "scope": "_default", "collection": "_default",
					"definition": fmt.Sprintf("CREATE INDEX `%s` ON `%s`%s WITH { \"num_replica\":%d }", x.name, x.bucket, x.keys, x.replicas),
					"replicaId":  replica, "numReplica": x.replicas, "status": "Ready", "stale": n.down(), "hosts": []string{n.host + ":8091"},
					"partitioned": false, "numPartition": 1, "partitionMap": map[string][]int{n.host + ":8091": {0}},
				})
			}
		}
	}
	return reply{http.StatusOK, object{"indexes": entries, "version": len(entries), "warnings": []string{}}}
}

func (c call) getIndexSettings() reply {
	return reply{http.StatusOK, object{"storageMode": c.indexStorageMode, "numReplica": c.indexReplicas}}
}

func (c call) setIndexSettings() reply {
	if field := c.unknownField("numReplica"); field != "" {
		return badField(field, "Unsupported key")
	}
	replicas, err := strconv.Atoi(c.PostForm.Get("numReplica"))
	if err != nil || replicas < 0 || replicas > 16 {
		return badField("numReplica", "The value must be in range from 0 to 16")
	}
	c.indexReplicas = replicas
	return c.getIndexSettings()
}
