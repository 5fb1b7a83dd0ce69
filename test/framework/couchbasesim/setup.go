package couchbasesim

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	defaultVersion = "8.0.0"
	versionSuffix  = "-0000-enterprise"
)

var (
	pathFields    = []string{"dataPath", "indexPath", "analyticsPath", "eventingPath"}
	nodeFields    = append([]string{"hostname", "afamily"}, pathFields...)
	knownServices = []string{"kv", "index", "n1ql", "fts", "eventing", "cbas", "backup"}
)

type autoFailover struct {
	Enabled    bool `json:"enabled"`
	Timeout    int  `json:"timeout"`
	Count      int  `json:"count"`
	MaxCount   int  `json:"maxCount"`
	DiskIssues struct {
		Enabled    bool `json:"enabled"`
		TimePeriod int  `json:"timePeriod"`
	} `json:"failoverOnDataDiskIssues"`
}

func (c call) getPools() reply {
	pools := object{"isEnterprise": true, "implementationVersion": c.node.version + versionSuffix, "pools": []string{}, "uuid": []string{}, "settings": []string{}}
	if c.cluster != nil {
		pools["uuid"], pools["settings"], pools["pools"] = c.uuid, object{}, []object{{"name": "default", "uri": "/pools/default"}}
	}
	return reply{http.StatusOK, pools}
}

func (c call) describe(nodes []*node) []object {
	described := []object{}
	for _, n := range nodes {
		entry := object{
			"otpNode": n.otp(), "hostname": n.host + ":8091", "clusterMembership": n.membership, "status": n.status(),
			"recoveryType": n.recovery, "services": n.services, "serverGroup": n.group.name, "version": n.version + versionSuffix,
			"uptime": strconv.Itoa(int(time.Since(n.since).Seconds())),
		}
		if n == c.node {
			entry["thisNode"] = true
		}
		described = append(described, entry)
	}
	return described
}

func (c call) getPool() reply {
	pool := object{"name": "default", "clusterName": c.name, "nodes": c.describe(c.nodes), "balanced": c.balanced(), "rebalanceStatus": "none"}
	pool["counters"] = object{}
	if c.rebalances > 0 {
		pool["counters"] = object{"rebalance_success": c.rebalances}
	}
	if c.site.faults.SearchUnbalanced || time.Since(c.rebalancedAt) < c.site.faults.BalancedLag {
		pool["balanced"] = false
		pool["servicesNeedRebalance"] = []object{{"code": "service_not_balanced", "description": "Service needs rebalance.", "services": []string{"fts"}}}
	}
	if c.rebalance != nil {
		pool["rebalanceStatus"] = "running"
	}
	for field, mib := range c.quotas {
		pool[field] = mib
	}
	return reply{http.StatusOK, pool}
}

func (c call) nodeInit() reply {
	if field := c.unknownField(nodeFields...); field != "" {
		return badField(field, "Unsupported key")
	}
	return c.setUpNode()
}

func (c call) setUpNode() reply {
	for _, field := range pathFields {
		if slices.ContainsFunc(c.PostForm[field], func(path string) bool { return !strings.HasPrefix(path, "/") }) {
			return badField(field, "An absolute path is required")
		}
	}
	switch host, family := c.PostForm.Get("hostname"), cmp.Or(c.PostForm.Get("afamily"), "ipv4"); {
	case family != "ipv4" && family != "ipv6":
		return badField("afamily", "The value must be one of the following: [ipv4,ipv6]")
	case host == "":
	case c.cluster != nil && len(c.nodes) > 1:
		return badField("hostname", "not supported when node is part of a cluster")
	case !strings.Contains(host, "."):
		return badField("hostname", "Short names are not allowed")
	case host != c.node.host || (family == "ipv6") != c.node.ipv6 || spend(&c.site.faults.DNSMisses):
		return badField("hostname", "Unable to resolve "+host)
	default:
		c.node.named = true
	}
	return done
}

func parseServices(list string) (services []string, ok bool) {
	services = strings.Split(list, ",")
	return services, !slices.ContainsFunc(services, func(service string) bool { return !slices.Contains(knownServices, service) })
}

func (c call) clusterInit() reply {
	fields := slices.Concat(nodeFields, slices.Collect(maps.Keys(minimumQuotas)),
		[]string{"username", "password", "port", "services", "clusterName", "indexerStorageMode", "sendStats"})
	form := c.PostForm
	services, known := parseServices(form.Get("services"))
	switch field := c.unknownField(fields...); {
	case field != "":
		return badField(field, "Unsupported key")
	case c.cluster != nil:
		return badField("services", "cannot change node services after cluster is provisioned")
	case !known || !slices.Contains(services, "kv"):
		return badField("services", "cannot setup first cluster node without kv service")
	case form.Get("username") == "" || len(form.Get("password")) < 6 || form.Get("port") == "":
		return badField("_", "username, password and port must be supplied")
	}

	c.cluster = &cluster{
		uuid: strings.ToLower(rand.Text()), user: form.Get("username"), password: form.Get("password"),
		quotas: maps.Clone(minimumQuotas), groups: []*group{{id: "0", name: "Group 1"}}, indexStorageMode: form.Get("indexerStorageMode"),
		autoFailover: autoFailover{Enabled: true, Timeout: 120, MaxCount: 1},
	}
	c.autoFailover.DiskIssues.TimePeriod = 120
	c.node.services = services
	for _, step := range []func() reply{c.setUpNode, c.configure} {
		if answer := step(); answer.status != http.StatusOK {
			return answer
		}
	}
	for _, other := range c.site.nodes {
		if other.cluster != nil && !other.destroyed && !other.shelved {
			c.site.violate("%s was initialised while %s holds the cluster", c.node.host, other.host)
		}
	}
	if !c.node.named {
		c.site.violate("%s was initialised without a name, so it would keep its pod's address for good", c.node.host)
	}
	c.join(c.node, services, c.groups[0], active)
	if c.site.Bucket {
		c.addBucket("default", 1)
	}
	return reply{http.StatusOK, object{"newBaseUri": "http://" + c.node.host + ":8091/"}}
}

func (c *cluster) join(n *node, services []string, g *group, membership string) {
	n.cluster, n.services, n.group, n.membership, n.recovery = c, services, g, membership, "none"
	c.nodes = append(c.nodes, n)
}

func (c call) configure() reply {
	quotas := maps.Clone(c.quotas)
	for field, minimum := range minimumQuotas {
		if !c.PostForm.Has(field) {
			continue
		}
		mib, err := strconv.Atoi(c.PostForm.Get(field))
		if err != nil || mib < minimum {
			return badField(field, fmt.Sprintf("The service quota must be a number of at least %dMB.", minimum))
		}
		quotas[field] = mib
	}
	for _, n := range append([]*node{c.node}, c.nodes...) {
		if total, allowed := quotaOn(n, n.services, quotas); total > allowed {
			return badField("_", fmt.Sprintf("Total quota (%dMB) exceeds the maximum allowed quota (%dMB) on node '%s'", total, allowed, n.otp()))
		}
	}
	if c.quotas = quotas; c.PostForm.Has("clusterName") {
		c.name = c.PostForm.Get("clusterName")
	}
	return done
}

func (c call) getAutoFailover() reply { return reply{http.StatusOK, c.autoFailover} }

func (c call) setAutoFailover() reply {
	const diskEnabled, diskPeriod = "failoverOnDataDiskIssues[enabled]", "failoverOnDataDiskIssues[timePeriod]"
	if field := c.unknownField("enabled", "timeout", "maxCount", diskEnabled, diskPeriod); field != "" {
		return badField(field, "Unsupported key")
	}
	form, settings := c.PostForm, c.autoFailover
	if !form.Has("enabled") {
		return badField("enabled", "The value must be supplied")
	}
	if settings.Enabled = form.Get("enabled") == "true"; form.Has(diskEnabled) {
		settings.DiskIssues.Enabled = form.Get(diskEnabled) == "true"
	}
	for _, number := range []struct {
		field     string
		required  bool
		low, high int
		into      *int
	}{
		{"timeout", settings.Enabled, 1, 3600, &settings.Timeout},
		{"maxCount", false, 1, 100, &settings.MaxCount},
		{diskPeriod, form.Get(diskEnabled) == "true", 5, 3600, &settings.DiskIssues.TimePeriod},
	} {
		if !number.required && !form.Has(number.field) {
			continue
		}
		*number.into, _ = strconv.Atoi(form.Get(number.field))
		if *number.into < number.low || *number.into > number.high {
			return badField(number.field, fmt.Sprintf("The value must be in range from %d to %d", number.low, number.high))
		}
	}
	c.autoFailover = settings
	return done
}
