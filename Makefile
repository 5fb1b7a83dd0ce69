# Everything that a target installs or builds goes under bin/ and dist/. "make help" lists the targets.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
IMAGE ?= zonewise:dev
TEST_IMAGE ?= zonewise-test:dev
ARCHES ?= $(shell go env GOARCH)
SOAK ?= 30m

TOOLS := $(CURDIR)/bin/tools
BUILD = go build $(BUILD_FLAGS) -ldflags '-s -w -X github.com/zonewise/zonewise/internal/version.Version=$(VERSION)'
PACK := go -C hack/tools run ./image

# The agent is copied into other people's images, so nothing may link against a C library.
export CGO_ENABLED := 0
export PATH := $(PATH):/usr/sbin

.PHONY: help build demo test e2e soak bench generate verify lint image test-image push release deps test-deps

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-12s %s\n", $$1, $$2 }' Makefile

build: ## Build the operator, the agent and the plugin into bin/
	$(BUILD) -o bin/ ./cmd/...

demo: deps ## Show all three loops on a control plane of its own
	@go build -o bin/demo ./hack/demo
	@bin/demo

test: test-deps ## Run the unit and integration tests with the race and cache mutation detectors
	KUBE_CACHE_MUTATION_DETECTOR=true CGO_ENABLED=1 go test -race -timeout 30m $(TEST_FLAGS) ./...

soak: test-deps ## Run the fault tests in full, with churn for SOAK; SEED and RUN replay a failure
	ZONEWISE_SOAK=$(SOAK) ZONEWISE_SEED=$(SEED) go test -count 1 -timeout 0 -p 8 -run '$(RUN)' $(TEST_FLAGS) ./test/...

e2e: deps ## Test on the real cluster in the kubeconfig CLUSTER; see docs/development.md
	go test -tags e2e -count 1 -timeout 60m -v ./test/e2e -cluster '$(abspath $(CLUSTER))' -image $(IMAGE) -test-image $(TEST_IMAGE) $(E2E_FLAGS)

bench: deps ## Measure the binaries; see docs/performance.md
	go run ./test/bench $(BENCH_FLAGS)

generate: $(TOOLS)/.installed ## Rewrite the deepcopy functions, the client, the CRDs and the API reference
	TOOLS=$(TOOLS) hack/generate.sh

verify: $(TOOLS)/.installed ## Fail if generated files or go.mod are stale
	TOOLS=$(TOOLS) hack/verify.sh

lint: $(TOOLS)/.installed ## Run go vet and golangci-lint
	go vet -tags e2e ./...
	$(TOOLS)/golangci-lint run --build-tags e2e
	cd hack/tools && go vet ./... && $(TOOLS)/golangci-lint run

# $(call pack,NAME,IMAGE,ENTRYPOINT,PACKAGES) writes dist/NAME.tar, an OCI archive.
define pack
	rm -rf bin/$1 && mkdir -p dist
	for arch in $(ARCHES); do GOOS=linux GOARCH=$$arch $(BUILD) -o bin/$1/$$arch/ $4 || exit; done
	$(PACK) -name $2 -entrypoint $3 -layout $(CURDIR)/bin/$1/oci $(ARCHES:%=$(CURDIR)/bin/$1/%)
	tar -C bin/$1/oci -cf dist/$1.tar oci-layout index.json blobs
endef

image: ## Build IMAGE for ARCHES into dist/image.tar
	$(call pack,image,$(IMAGE),/zonewise,./cmd/zonewise ./cmd/varnish-agent)

test-image: ## Build TEST_IMAGE, which make e2e needs, into dist/test-image.tar
	$(call pack,test-image,$(TEST_IMAGE),/couchbasesim,./test/e2e/toolbox ./test/framework/couchbasesim/couchbasesim)

push: image ## Build IMAGE for ARCHES and push it
	$(if $(findstring /,$(IMAGE)),,$(error IMAGE must name your registry, as in IMAGE=registry.example/zonewise:v1))
	$(PACK) -name $(IMAGE) -entrypoint /zonewise -push $(ARCHES:%=$(CURDIR)/bin/image/%)

release: ARCHES = amd64 arm64
release: BUILD_FLAGS = -trimpath
release: image ## Build the image for amd64 and arm64, a single manifest for IMAGE, and the plugin into dist/
	kubectl kustomize manifests > bin/manifests.yaml
	sed 's|image: zonewise:dev$$|image: $(IMAGE)|' bin/manifests.yaml > dist/zonewise.yaml
	$(BUILD) -o dist/ ./cmd/kubectl-zonewise

deps:
	@hack/install-deps.sh varnishd=varnish
	@go mod download

test-deps: deps
	@hack/install-deps.sh gcc=gcc prometheus=prometheus

$(TOOLS)/.installed: hack/tools/go.mod
	GOBIN=$(TOOLS) go -C hack/tools install tool
	touch $@
