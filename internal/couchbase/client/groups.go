package client

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"

	"github.com/zonewise/zonewise/internal/couchbase"
)

const groupsPath = "/pools/default/serverGroups"

// Groups returns the server groups.
func (c Client) Groups(ctx context.Context) (couchbase.Groups, error) {
	return get[couchbase.Groups](ctx, c, groupsPath)
}

// CreateGroup creates an empty server group, unless it exists.
func (c Client) CreateGroup(ctx context.Context, name string) error {
	if err := c.post(ctx, groupsPath, url.Values{"name": {name}}); !refused(err, http.StatusBadRequest, "already exists") {
		return err
	}
	return nil
}

// MoveNodes puts each node in moves, by OTP name, into the named group. It fails if the
// groups have changed since current was read. No data moves until the next rebalance.
func (c Client) MoveNodes(ctx context.Context, current couchbase.Groups, moves map[string]string) error {
	// The server wants every group and every node, and refuses null for an empty list.
	var moved couchbase.Groups
	for _, group := range current.Groups {
		moved.Groups = append(moved.Groups, couchbase.Group{Name: group.Name, URI: group.URI, Nodes: []couchbase.GroupNode{}})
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
