package agent

import (
	"testing"

	"github.com/zonewise/zonewise/internal/varnish/admin"
)

func TestIsDefault(t *testing.T) {
	for param, want := range map[admin.Param]bool{
		{Value: "50", Default: "50"}:      true,
		{Value: "51", Default: "50"}:      false,
		{Value: "0", Default: "0b"}:       true,
		{Value: "8192", Default: "8k"}:    true,
		{Value: "1048576", Default: "1M"}: true,
		{Value: "8", Default: "8k"}:       false,
	} {
		if isDefault(param) != want {
			t.Errorf("%+v: want %t", param, want)
		}
	}
}
