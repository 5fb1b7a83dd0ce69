package agent

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/zonewise/zonewise/internal/varnish/vcl"
)

// memoryStorage matches the lines of storage.list for the kinds that know their size. Before
// Varnish 7.5, asking any other kind from VCL crashes the child.
var memoryStorage = regexp.MustCompile(`(?m)^\s*storage\.([a-zA-Z][-\w]*) = (?:malloc|umem|default)$`)

// readTraits asks varnishd for what the VCL library has to know.
func (v *varnishd) readTraits(ctx context.Context) (vcl.Varnishd, error) {
	traits := vcl.ParseRelease(v.Version.Full)
	listing, err := v.Query(ctx, "storage.list")
	if err != nil {
		return traits, err
	}
	for _, match := range memoryStorage.FindAllStringSubmatch(listing, -1) {
		if match[1] != "Transient" {
			traits.Storages = append(traits.Storages, match[1])
		}
	}
	if err := v.readWarmStartTraits(ctx, &traits); err != nil {
		return traits, err
	}
	vmods, err := v.Param(ctx, "vmod_path")
	if err != nil {
		return traits, err
	}
	// The agent's container runs the same image as varnishd.
	traits.HasVTC = slices.ContainsFunc(filepath.SplitList(vmods.Value), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, "libvmod_vtc.so"))
		return err == nil
	})
	timeout, err := v.Param(ctx, "first_byte_timeout")
	traits.FirstByteTimeout, _ = time.ParseDuration(timeout.Value + "s") // "never" gives 0
	return traits, err
}
