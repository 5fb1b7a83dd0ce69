#!/usr/bin/env bash
# Rewrites all generated files of the tree in the working directory. TOOLS holds the generators.
set -euo pipefail

module=github.com/zonewise/zonewise
generated=$module/pkg/generated
apis=(pkg/apis/*/v*)
packages=("${apis[@]/#/$module/}")
header=(--go-header-file /dev/null)

# Everything is written aside first, so that a failure leaves the tree as it was.
out=$(mktemp -d)
trap 'rm -rf "$out"' EXIT

"$TOOLS/deepcopy-gen" "${header[@]}" --output-file zz_generated.deepcopy.go "${packages[@]}"
"$TOOLS/client-gen" "${header[@]}" --output-dir "$out/generated/clientset" --output-pkg "$generated/clientset" \
  --clientset-name versioned --input-base "$module/pkg/apis" --input "$(IFS=,; echo "${apis[*]#pkg/apis/}")"
"$TOOLS/lister-gen" "${header[@]}" --output-dir "$out/generated/listers" --output-pkg "$generated/listers" "${packages[@]}"
"$TOOLS/informer-gen" "${header[@]}" --output-dir "$out/generated/informers" --output-pkg "$generated/informers" \
  --versioned-clientset-package "$generated/clientset/versioned" --listers-package "$generated/listers" "${packages[@]}"
"$TOOLS/controller-gen" crd:generateEmbeddedObjectMeta=true paths=./pkg/apis/... "output:crd:dir=$out/crds"
go run ./hack/crdgen -apis pkg/apis -crds "$out/crds" -reference "$out/api.md"

rm -rf pkg/generated manifests/crds/*_*.yaml
mv "$out/generated" pkg/generated
mv "$out"/crds/* manifests/crds/
mv "$out/api.md" docs/api.md
