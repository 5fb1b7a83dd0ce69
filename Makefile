# Everything that a target installs or builds goes under bin/ and dist/.

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
TOOLS := $(CURDIR)/bin/tools
LDFLAGS := -X github.com/zonewise/zonewise/pkg/version.Version=$(VERSION)

# The agent is copied into other people's images, so nothing may link against a C library.
export CGO_ENABLED := 0

.PHONY: build generate verify lint

build: ## Build the operator, the agent and the plugin into bin/
	go build -ldflags '$(LDFLAGS)' -o bin/ ./cmd/...

generate: $(TOOLS)/.installed ## Rewrite the deepcopy functions, the client, the CRDs and the API reference
	TOOLS=$(TOOLS) hack/generate.sh

verify: $(TOOLS)/.installed ## Fail if generated files or go.mod are stale
	TOOLS=$(TOOLS) hack/verify.sh

lint: $(TOOLS)/.installed ## Run go vet and golangci-lint
	go vet ./...
	$(TOOLS)/golangci-lint run

$(TOOLS)/.installed: hack/tools/go.mod
	GOBIN=$(TOOLS) go -C hack/tools install tool
	touch $@
