package upgrade

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/zonewise/zonewise/test/framework"
)

// releasedCommit is what users run today. Move it forward with each release.
const releasedCommit = "e25a20b"

// buildReleased returns a directory with the released commit's manifests and operator. It is kept under bin/.
func buildReleased(ctx context.Context) (string, error) {
	bin := filepath.Join(framework.Root(), "bin")
	dir := filepath.Join(bin, "released-"+releasedCommit)
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}

	// The directory appears whole or not at all, so an interrupted build is never taken for a cached one.
	scratch, err := os.MkdirTemp(bin, "building-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(scratch)
	built := filepath.Join(scratch, "built")
	for _, args := range [][]string{
		{"git", "-C", framework.Root(), "archive", "--output", filepath.Join(scratch, "source.tar"), releasedCommit},
		{"tar", "-xf", "source.tar"},
		{"go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", filepath.Join(built, "zonewise"), "./cmd/zonewise"},
		{"mv", "manifests", built},
	} {
		command := exec.CommandContext(ctx, args[0], args[1:]...)
		command.Dir, command.Env = scratch, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := command.CombinedOutput(); err != nil {
			return "", fmt.Errorf("build %s, which needs a clone with its history: %s: %w\n%s", releasedCommit, args[0], err, out)
		}
	}
	return dir, os.Rename(built, dir)
}
