version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - intrange
    - loggercheck
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # Imports run one way: cmd, the operator and the plugin, the loops and the agent, the shared
    # runtime, pure packages, pkg/apis.
    depguard:
      rules:
        # The loops are built on client-go alone, and so are their tests.
        no-controller-runtime:
          deny:
            - pkg: sigs.k8s.io/controller-runtime
        # What ships imports nothing that is there to test it.
        product:
          files:
            - "${config-path}/cmd/**"
            - "${config-path}/internal/**"
            - "${config-path}/pkg/**"
            - "!$test"
          deny:
            - pkg: github.com/zonewise/zonewise/hack
            - pkg: github.com/zonewise/zonewise/test
        # The operator does not depend on the plugin.
        operator:
          files:
            - "${config-path}/internal/operator/**"
            - "!$test"
          deny:
            - pkg: github.com/zonewise/zonewise/internal/plugin
        # The plugin asks the pure packages, and links no loop.
        plugin:
          files:
            - "${config-path}/internal/plugin/**"
            - "!$test"
          deny:
            - pkg: github.com/zonewise/zonewise/internal/operator
            - pkg: github.com/zonewise/zonewise/pkg/controller/servergroups
            - pkg: github.com/zonewise/zonewise/pkg/controller/varnish
            - pkg: github.com/zonewise/zonewise/pkg/controller/vpa
            - pkg: github.com/zonewise/zonewise/internal/varnish/agent
        # No loop imports another or what runs it, and the shared runtime imports no loop.
        loops-and-runtime:
          files:
            - "${config-path}/pkg/controller/**"
            - "${config-path}/internal/clients/**"
            - "${config-path}/internal/vpa/snapshot/**"
            - "${config-path}/internal/varnish/agent/**"
            - "!$test"
          deny:
            - pkg: github.com/zonewise/zonewise/internal/operator
            - pkg: github.com/zonewise/zonewise/internal/plugin
            - pkg: github.com/zonewise/zonewise/pkg/controller/servergroups
            - pkg: github.com/zonewise/zonewise/pkg/controller/varnish
            - pkg: github.com/zonewise/zonewise/pkg/controller/vpa
            - pkg: github.com/zonewise/zonewise/internal/varnish/agent
        # The clients of Couchbase and varnishd know nothing of the API server.
        protocol-clients:
          files:
            - "${config-path}/internal/couchbase/client/**"
            - "${config-path}/internal/varnish/admin/**"
            - "${config-path}/internal/varnish/purge/**"
            - "${config-path}/internal/varnish/warm/**"
            - "!$test"
          deny:
            - pkg: k8s.io/client-go
            - pkg: github.com/zonewise/zonewise/internal/operator
            - pkg: github.com/zonewise/zonewise/internal/plugin
            - pkg: github.com/zonewise/zonewise/pkg/controller
            - pkg: github.com/zonewise/zonewise/internal/clients
            - pkg: github.com/zonewise/zonewise/internal/vpa/snapshot
            - pkg: github.com/zonewise/zonewise/internal/varnish/agent
            - pkg: github.com/zonewise/zonewise/pkg/generated
        # A package that no rule above names is pure: it imports no client and no informer.
        pure:
          files:
            - "${config-path}/internal/**"
            - "${config-path}/pkg/**"
            - "!${config-path}/internal/operator/**"
            - "!${config-path}/internal/plugin/**"
            - "!${config-path}/pkg/controller/**"
            - "!${config-path}/internal/clients/**"
            - "!${config-path}/internal/vpa/snapshot/**"
            - "!${config-path}/internal/varnish/agent/**"
            - "!${config-path}/internal/couchbase/client/**"
            - "!${config-path}/internal/varnish/admin/**"
            - "!${config-path}/internal/varnish/purge/**"
            - "!${config-path}/internal/varnish/warm/**"
            - "!${config-path}/pkg/generated/**"
            - "!$test"
          deny:
            - pkg: net/http
            - pkg: k8s.io/client-go
            - pkg: k8s.io/autoscaler/vertical-pod-autoscaler/pkg/client
            - pkg: github.com/zonewise/zonewise/internal/operator
            - pkg: github.com/zonewise/zonewise/internal/plugin
            - pkg: github.com/zonewise/zonewise/pkg/controller
            - pkg: github.com/zonewise/zonewise/internal/clients
            - pkg: github.com/zonewise/zonewise/internal/vpa/snapshot
            - pkg: github.com/zonewise/zonewise/internal/varnish/agent
            - pkg: github.com/zonewise/zonewise/internal/couchbase/client
            - pkg: github.com/zonewise/zonewise/internal/varnish/admin
            - pkg: github.com/zonewise/zonewise/internal/varnish/purge
            - pkg: github.com/zonewise/zonewise/internal/varnish/warm
            - pkg: github.com/zonewise/zonewise/pkg/generated
        # The API types import nothing else of ours.
        apis:
          files:
            - "${config-path}/pkg/apis/**"
          list-mode: lax
          allow:
            - github.com/zonewise/zonewise/pkg/apis
          deny:
            - pkg: github.com/zonewise/zonewise
  exclusions:
    generated: strict
    presets: [std-error-handling]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/zonewise/zonewise]
