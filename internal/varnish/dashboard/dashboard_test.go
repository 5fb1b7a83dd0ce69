package dashboard

import (
	"encoding/json"
	"strings"
	"testing"
)

func parse(t *testing.T, text string) (d dashboard) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &d); err != nil {
		t.Fatal(err)
	}
	return d
}

func TestTitleAndDatasourceStayText(t *testing.T) {
	const title, datasource = `The "shop" \ {{ cache }}`, "Prométhée\n"
	d := parse(t, JSON(title, datasource, "shop", "cache"))
	if d.Title != title || d.Panels[0].Datasource != datasource || d.Templating.List[0].Datasource != datasource {
		t.Errorf("have the title %q and the datasource %q", d.Title, d.Panels[0].Datasource)
	}
}

func TestEachClusterHasItsOwnDashboard(t *testing.T) {
	const grafanaMaxUID = 40
	d, other := parse(t, JSON("", "", "shop", "cache")), parse(t, JSON("", "", "blog", "cache"))
	if d.Title != "Varnish (shop/cache)" || d.UID == other.UID || len(d.UID) > grafanaMaxUID {
		t.Errorf("have the title %q and the UIDs %s and %s", d.Title, d.UID, other.UID)
	}
	for _, p := range d.Panels {
		for _, target := range p.Targets {
			if metrics := strings.Count(target.Expr, "{"); metrics == 0 || strings.Count(target.Expr, `{namespace="shop",service="cache"`) != metrics {
				t.Errorf("%s reads other clusters too: %s", p.Title, target.Expr)
			}
		}
	}
}
