package couchbasesim

import (
	"encoding/json"
	"hash/crc32"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"
)

func vBucketOf(key string) int { return int(crc32.ChecksumIEEE([]byte(key)) % vBuckets) }

func (c *cluster) addBucket(name string, replicas int) {
	b := &bucket{name: name, replicas: replicas, documents: map[string]string{}}
	b.place(c.active())
	c.buckets = append(c.buckets, b)
	c.startWarmUp()
}

// startWarmUp follows the creation or flush of any bucket. The other buckets serve meanwhile.
func (c *cluster) startWarmUp() {
	for _, n := range c.nodes {
		n.coldSince = time.Now()
	}
}

// finishWarmUp is the janitor, which enables a bucket only when it reaches all of its servers.
func (s *Site) finishWarmUp(c *cluster) {
	if s.faults.HoldWarmUp || slices.ContainsFunc(c.dataNodes(), (*node).down) {
		return
	}
	for _, n := range c.nodes {
		if time.Since(n.coldSince) >= s.WarmUp {
			n.coldSince = time.Time{}
		}
	}
}

func (c *cluster) warmingUp(n *node) bool { return n.up() && !n.coldSince.IsZero() && c.holds(n) }

func (b *bucket) dropDocuments(vb int) {
	maps.DeleteFunc(b.documents, func(key, _ string) bool { return vBucketOf(key) == vb })
}

func (c *cluster) findBucket(name string) *bucket {
	if i := slices.IndexFunc(c.buckets, func(b *bucket) bool { return b.name == name }); i >= 0 {
		return c.buckets[i]
	}
	return nil
}

var noResource = reply{http.StatusNotFound, text("Requested resource not found.")}

func (c call) createBucket() reply {
	replicas, err := strconv.Atoi(c.PostForm.Get("replicaNumber"))
	switch {
	case err != nil || replicas < 0 || replicas > 3:
		return badField("replicaNumber", "The replica number must be between 0 and 3.")
	case c.findBucket(c.PostForm.Get("name")) != nil:
		return badField("name", "Bucket with given name already exists")
	case c.rebalance != nil:
		return reply{http.StatusServiceUnavailable, object{"_": "Cannot create buckets during rebalance"}}
	}
	c.addBucket(c.PostForm.Get("name"), replicas)
	return reply{status: http.StatusAccepted}
}

func (c call) flushBucket() reply {
	b := c.findBucket(c.PathValue("bucket"))
	if b == nil {
		return noResource
	}
	clear(b.documents)
	c.startWarmUp()
	return done
}

func (c call) getBuckets() reply {
	data := c.dataNodes()
	var servers []string
	for _, n := range data {
		servers = append(servers, n.host+":11210")
	}
	buckets := []object{}
	for _, b := range c.buckets {
		var chains [][]int
		for _, chain := range b.chains {
			indexes := slices.Repeat([]int{-1}, b.replicas+1)
			for i, n := range chain {
				indexes[i] = slices.Index(data, n)
			}
			chains = append(chains, indexes)
		}
		buckets = append(buckets, object{"name": b.name, "replicaNumber": b.replicas, "vBucketServerMap": object{
			"numReplicas": b.replicas, "serverList": servers, "vBucketMap": chains,
		}})
	}
	return reply{http.StatusOK, buckets}
}

// document reads or writes one document, which needs the active copy of its vBucket.
func (c call) document() reply {
	b, key := c.findBucket(c.PathValue("bucket")), c.PathValue("key")
	if b == nil {
		return noResource
	}
	if chain := b.chains[vBucketOf(key)]; len(chain) == 0 || chain[0].down() {
		return reply{http.StatusServiceUnavailable, object{"error": "retry_needed"}}
	}
	if c.Method == http.MethodPost {
		if !json.Valid([]byte(c.PostForm.Get("value"))) {
			return badObject("error", "bad_request")
		}
		b.documents[key] = c.PostForm.Get("value")
		return doneArray
	}
	if value, exists := b.documents[key]; exists {
		return reply{http.StatusOK, object{"meta": object{"id": key}, "json": value}}
	}
	return reply{http.StatusNotFound, object{"error": "not_found"}}
}
