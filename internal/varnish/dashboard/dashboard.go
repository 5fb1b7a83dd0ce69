// Package dashboard builds the Grafana dashboard of a Varnish cluster.
package dashboard

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

const (
	panelsPerRow = 3
	panelWidth   = 24 / panelsPerRow
	panelHeight  = 8
)

// The parts of Grafana's dashboard model that we set.
type (
	dashboard struct {
		UID           string    `json:"uid"`
		Title         string    `json:"title"`
		Tags          []string  `json:"tags"`
		SchemaVersion int       `json:"schemaVersion"`
		Refresh       string    `json:"refresh"`
		Time          timeRange `json:"time"`
		Templating    struct {
			List []variable `json:"list"`
		} `json:"templating"`
		Panels []panel `json:"panels"`
	}
	timeRange struct {
		From string `json:"from"`
		To   string `json:"to"`
	}
	variable struct {
		Name       string `json:"name"`
		Type       string `json:"type"`
		Datasource string `json:"datasource,omitempty"`
		Query      string `json:"query"`
		Refresh    int    `json:"refresh"`
		Multi      bool   `json:"multi"`
		IncludeAll bool   `json:"includeAll"`
		AllValue   string `json:"allValue"`
	}
	panel struct {
		ID          int    `json:"id"`
		Type        string `json:"type"`
		Title       string `json:"title"`
		Description string `json:"description"`
		Datasource  string `json:"datasource,omitempty"`
		GridPos     grid   `json:"gridPos"`
		FieldConfig struct {
			Defaults struct {
				Unit string `json:"unit"`
				Min  int    `json:"min"`
			} `json:"defaults"`
		} `json:"fieldConfig"`
		Targets []target `json:"targets"`
	}
	grid struct {
		X int `json:"x"`
		Y int `json:"y"`
		W int `json:"w"`
		H int `json:"h"`
	}
	target struct {
		RefID  string `json:"refId"`
		Expr   string `json:"expr"`
		Legend string `json:"legendFormat"`
	}
)

// JSON returns the dashboard of the VarnishCluster namespace/name. An empty title gives
// "Varnish (namespace/name)", and an empty datasource is Grafana's default one.
func JSON(title, datasource, namespace, name string) string {
	const refreshOnTimeChange = 2
	cluster := fmt.Sprintf("namespace=%q,service=%q", namespace, name)
	uid := sha256.Sum256([]byte(namespace + "/" + name))
	d := dashboard{
		UID:   fmt.Sprintf("zonewise-%x", uid[:12]),
		Title: cmp.Or(title, fmt.Sprintf("Varnish (%s/%s)", namespace, name)),
		Tags:  []string{"varnish", "zonewise"}, SchemaVersion: 27, Refresh: "30s", Time: timeRange{From: "now-1h", To: "now"},
	}
	d.Templating.List = []variable{{
		Name: "pod", Type: "query", Datasource: datasource, Query: "label_values(varnish_up{" + cluster + "}, pod)",
		Refresh: refreshOnTimeChange, Multi: true, IncludeAll: true, AllValue: ".*",
	}}
	expand := strings.NewReplacer("PODS", cluster+`,pod=~"$pod"`, "[RATE]", "[$__rate_interval]")
	for i, c := range charts {
		p := panel{
			ID: i + 1, Type: "timeseries", Title: c.title, Description: c.description, Datasource: datasource,
			GridPos: grid{X: i % panelsPerRow * panelWidth, Y: i / panelsPerRow * panelHeight, W: panelWidth, H: panelHeight},
		}
		p.FieldConfig.Defaults.Unit = c.unit
		for j, q := range c.queries {
			p.Targets = append(p.Targets, target{RefID: string(rune('A' + j)), Expr: expand.Replace(q.expr), Legend: q.legend})
		}
		d.Panels = append(d.Panels, p)
	}
	text, err := json.MarshalIndent(d, "", " ")
	utilruntime.Must(err) // the model holds only strings, numbers and booleans
	return string(text)
}
