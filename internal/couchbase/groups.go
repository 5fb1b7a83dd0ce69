package couchbase

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
)

const groupsPath = "/pools/default/serverGroups"

// Groups are the cluster's server groups at one revision.
type Groups struct {
	Groups []Group `json:"groups"`
	// URI holds the revision, so that a move based on an old reading fails.
	URI string `json:"uri,omitempty"`
}

// Group is one server group.
type Group struct {
	Name  string      `json:"name"`
	URI   string      `json:"uri"`
	Nodes []GroupNode `json:"nodes"`
}

// GroupNode is a node in a group.
type GroupNode struct {
	OTPNode string `json:"otpNode"`
}

// Find returns the named group, or nil.
func (g Groups) Find(name string) *Group {
	if i := slices.IndexFunc(g.Groups, func(group Group) bool { return group.Name == name }); i >= 0 {
		return &g.Groups[i]
	}
	return nil
}

// Groups returns the server groups.
func (c Client) Groups(ctx context.Context) (Groups, error) { return get[Groups](ctx, c, groupsPath) }

// CreateGroup creates an empty server group, unless it exists.
func (c Client) CreateGroup(ctx context.Context, name string) error {
	if err := c.post(ctx, groupsPath, url.Values{"name": {name}}); !refused(err, http.StatusBadRequest, "already exists") {
		return err
	}
	return nil
}

// MoveNodes puts each node in moves, by OTP name, into the named group. It fails if the
// groups have changed since current was read. No data moves until the next rebalance.
func (c Client) MoveNodes(ctx context.Context, current Groups, moves map[string]string) error {
	// The server wants every group and every node, and refuses null for an empty list.
	var moved Groups
	for _, group := range current.Groups {
		moved.Groups = append(moved.Groups, Group{Name: group.Name, URI: group.URI, Nodes: []GroupNode{}})
	}
	for _, group := range current.Groups {
		for _, node := range group.Nodes {
			name, moving := moves[node.OTPNode]
			if !moving {
				name = group.Name
			}
			target := moved.Find(name)
			if target == nil {
				return fmt.Errorf("server group %s does not exist", name)
			}
			target.Nodes = append(target.Nodes, node)
		}
	}
	body, err := json.Marshal(moved)
	if err != nil {
		return err
	}
	return c.write(ctx, http.MethodPut, current.URI, "application/json", string(body))
}
