package couchbase

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// IndexStatus is a node's cached list of the secondary indexes. It leaves out what is on failed-over nodes.
type IndexStatus struct {
	Replicas []IndexReplica `json:"indexes"`
	Warnings []string       `json:"warnings"`
}

// IndexReplica is one replica of an index.
type IndexReplica struct {
	Name       string `json:"indexName"`
	Bucket     string `json:"bucket"`
	Scope      string `json:"scope"`
	Collection string `json:"collection"`
	Definition string `json:"definition"`
	Status     string `json:"status"`
	Stale      bool   `json:"stale"`
	// Hosts, and the keys of PartitionMap, have a port.
	Hosts        []string         `json:"hosts"`
	PartitionMap map[string][]int `json:"partitionMap"`
	Partitions   int              `json:"numPartition"`
}

// IndexSettings are the index service's settings.
type IndexSettings struct {
	Replicas int32 `json:"numReplica"`
}

// IndexPartition says where a partition of an index, or all of an unpartitioned one, can be scanned.
type IndexPartition struct {
	Index string
	Hosts []string
}

// Current reports whether the list can be relied on.
func (s *IndexStatus) Current() bool {
	return len(s.Warnings) == 0 && !slices.ContainsFunc(s.Replicas, func(r IndexReplica) bool { return r.Stale })
}

// Partitions gathers the replicas of each partition. Indexes of equal definitions cover for each
// other. A replica that is not built yet counts only where none is.
func (s *IndexStatus) Partitions() []IndexPartition {
	type key struct {
		keyspace, definition  string
		partition, partitions int
	}
	type holders struct{ names, ready, unbuilt []string }
	found := map[key]holders{}
	for _, replica := range s.Replicas {
		for address, partitions := range replica.partitionsByAddress() {
			for _, partition := range partitions {
				k := key{replica.keyspace(), replica.keys(), partition, replica.Partitions}
				h := found[k]
				if h.names = append(h.names, k.keyspace+"."+replica.Name); replica.Status == "Ready" {
					h.ready = append(h.ready, withoutPort(address))
				} else {
					h.unbuilt = append(h.unbuilt, withoutPort(address))
				}
				found[k] = h
			}
		}
	}
	var partitions []IndexPartition
	for _, h := range found {
		if h.ready == nil {
			h.ready = h.unbuilt
		}
		partitions = append(partitions, IndexPartition{Index: slices.Min(h.names), Hosts: slices.Compact(slices.Sorted(slices.Values(h.ready)))})
	}
	return partitions
}

func (r IndexReplica) partitionsByAddress() map[string][]int {
	if len(r.PartitionMap) == 0 && len(r.Hosts) > 0 {
		return map[string][]int{r.Hosts[0]: {0}}
	}
	return r.PartitionMap
}

func (r IndexReplica) keyspace() string {
	if cmp.Or(r.Collection, "_default") == "_default" {
		return r.Bucket
	}
	return fmt.Sprintf("%s.%s.%s", r.Bucket, r.Scope, r.Collection)
}

// keys returns the definition without the index's name and placement.
func (r IndexReplica) keys() string {
	_, keys, _ := strings.Cut(r.Definition, "` ON ")
	if with := strings.LastIndex(keys, " WITH {"); with >= 0 {
		keys = keys[:with]
	}
	return cmp.Or(keys, r.Name)
}
