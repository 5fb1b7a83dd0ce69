// Package usage is what an agent tells the plugin about the bytes that its varnishd has moved.
package usage

// Path is where the agent's metrics port serves the Usage of the last minute, as JSON.
const Path = "/usage"

// Usage counts bytes of headers and bodies, in both directions.
type Usage struct {
	// Clients includes other Varnish pods that fetch from this one, which count the same bytes under Peers.
	Clients  uint64 `json:"clients"`
	Peers    Hop    `json:"peers"`
	Backends Hop    `json:"backends"`
}

// Hop is the bytes of fetches.
type Hop struct {
	Total     uint64 `json:"total"`
	CrossZone uint64 `json:"crossZone"`
}

// Add adds other to u.
func (u *Usage) Add(other Usage) {
	u.Clients += other.Clients
	u.Peers.Total += other.Peers.Total
	u.Peers.CrossZone += other.Peers.CrossZone
	u.Backends.Total += other.Backends.Total
	u.Backends.CrossZone += other.Backends.CrossZone
}
