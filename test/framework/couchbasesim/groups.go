package couchbasesim

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"strings"
)

func (g *group) uri() string { return groupsPath + "/" + g.id }

func (c *cluster) findGroup(matches func(*group) bool) *group {
	if i := slices.IndexFunc(c.groups, matches); i >= 0 {
		return c.groups[i]
	}
	return nil
}

// revision is a hash of the groups, not a counter.
func (c *cluster) revision() string {
	digest := crc32.NewIEEE()
	for _, g := range c.groups {
		fmt.Fprintln(digest, g.id, g.name)
	}
	for _, n := range c.nodes {
		fmt.Fprintln(digest, n.host, n.group.id)
	}
	return fmt.Sprint(digest.Sum32())
}

func (c call) getGroups() reply {
	var groups []object
	for _, g := range c.groups {
		groups = append(groups, object{
			"name": g.name, "uri": g.uri(), "addNodeURI": g.uri() + "/addNode",
			"nodes": c.describe(where(c.nodes, func(n *node) bool { return n.group == g })),
		})
	}
	return reply{http.StatusOK, object{"groups": groups, "uri": groupsPath + "?rev=" + c.revision()}}
}

func (c call) createGroup() reply {
	switch name := strings.TrimSpace(c.PostForm.Get("name")); {
	case c.unknownField("name") != "":
		return badObject("_", "unknown parameters")
	case name == "":
		return badObject("name", "cannot be empty")
	case len(name) > 64:
		return badObject("name", "cannot be longer than 64 bytes")
	case c.findGroup(func(g *group) bool { return g.name == name }) != nil:
		return badObject("name", "already exists")
	default:
		c.groups = append(c.groups, &group{id: strings.ToLower(rand.Text()), name: name})
		return doneArray
	}
}

// moveNodes checks the body before the revision, as the server does.
func (c call) moveNodes() reply {
	badInput := reply{http.StatusBadRequest, "Bad input"}
	crash := reply{http.StatusInternalServerError, []string{"Unexpected server error, request logged."}}
	var body struct {
		Groups []struct {
			URI, Name string
			Nodes     []struct{ OTPNode string }
		}
	}
	if json.NewDecoder(c.Body).Decode(&body) != nil {
		return badInput
	}
	moves, seen := map[*node]*group{}, map[*group]bool{}
	for _, entry := range body.Groups {
		g := c.findGroup(func(g *group) bool { return g.uri() == entry.URI && (entry.Name == "" || entry.Name == g.name) })
		if entry.Nodes == nil {
			return badInput
		}
		if g == nil || seen[g] {
			return crash
		}
		seen[g] = true
		for _, listed := range entry.Nodes {
			n := c.find(listed.OTPNode)
			if n == nil {
				return badInput
			}
			if moves[n] != nil {
				return crash
			}
			moves[n] = g
		}
	}
	switch {
	case len(moves) != len(c.nodes) || len(seen) != len(c.groups):
		return crash
	case c.URL.Query().Get("rev") != c.revision() || spend(&c.site.faults.ConflictingMoves):
		return reply{http.StatusConflict, []string{}}
	case c.rebalance != nil:
		return reply{http.StatusServiceUnavailable, "Cannot update server group while rebalance is running"}
	}
	for n, g := range moves {
		c.misplaced = c.misplaced || n.group != g
		n.group = g
	}
	return doneArray
}
