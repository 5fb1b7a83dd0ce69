package couchbasesim

import "cmp"

// defaultMemoryMiB is what a node without a memory limit has.
const defaultMemoryMiB = 64 << 10

var (
	minimumQuotas = map[string]int{
		"memoryQuota": 256, "indexMemoryQuota": 256, "ftsMemoryQuota": 256,
		"eventingMemoryQuota": 256, "cbasMemoryQuota": 1024, "queryMemoryQuota": 0,
	}
	quotaFields = map[string]string{
		"kv": "memoryQuota", "index": "indexMemoryQuota", "fts": "ftsMemoryQuota",
		"eventing": "eventingMemoryQuota", "cbas": "cbasMemoryQuota", "n1ql": "queryMemoryQuota",
	}
)

// quotaOn returns what the services would take of a node, and the most that they may.
func quotaOn(n *node, services []string, quotas map[string]int) (total, allowed int) {
	for _, service := range services {
		total += quotas[quotaFields[service]]
	}
	memory := cmp.Or(n.memoryMiB, defaultMemoryMiB)
	return total, max(memory-1024, memory*80/100)
}
