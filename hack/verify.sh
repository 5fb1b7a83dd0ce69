#!/usr/bin/env bash
# Regenerates a copy of the tree and fails if it then differs. TOOLS holds the generators.
set -euo pipefail

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -R go.mod go.sum docs hack manifests pkg "$copy"
(cd "$copy" && hack/generate.sh)

for dir in docs manifests pkg; do
  diff -ru "$dir" "$copy/$dir" || { echo "$dir is stale: run make generate" >&2; exit 1; }
done
go mod tidy -diff
