# A Prometheus rule file. docs/troubleshooting.md has an entry for each alert.
groups:
  - name: zonewise
    rules:
      - alert: ZonewiseDown
        expr: absent(zonewise_loop_running == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No zonewise replica runs any loop.
      - alert: ZonewiseLoopStopped
        # A loop that has not run for a day is taken to be unused, as when its CRD is not installed.
        expr: max by (loop) (zonewise_loop_running) == 0 and max by (loop) (max_over_time(zonewise_loop_running[1d])) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica runs the {{ $labels.loop }} loop any more.
      - alert: ZonewiseCacheFailing
        expr: max by (loop, resource) (zonewise_cache_failing)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.loop }} loop cannot list or watch {{ $labels.resource }}.
      - alert: ZonewiseSyncsFailing
        expr: sum by (controller) (rate(zonewise_syncs_total{result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Syncs of {{ $labels.controller }} keep failing.

  - name: zonewise-varnish
    rules:
      - alert: VarnishClusterNotReady
        expr: max by (namespace, name, reason) (zonewise_varnish_condition_false{condition="Ready", reason!="VCLError"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "VarnishCluster {{ $labels.namespace }}/{{ $labels.name }} is not ready: {{ $labels.reason }}."
      - alert: VarnishVCLBroken
        expr: max by (namespace, name) (zonewise_varnish_condition_false{condition="VCLCurrent", reason="VCLError"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The VCL of {{ $labels.namespace }}/{{ $labels.name }} does not load, so a pod that restarts cannot serve.
      - alert: VarnishHasNoBackends
        expr: max by (namespace, name) (zonewise_varnish_condition_false{condition="BackendsFound", reason="NoBackends"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: VarnishCluster {{ $labels.namespace }}/{{ $labels.name }} has no ready backend.

  - name: zonewise-servergroups
    rules:
      - alert: CouchbaseUnavailable
        expr: max by (namespace, name, reason) (zonewise_couchbase_condition_false{condition="Ready", reason=~"NoQuorum|Unreachable|ZoneLost|DataAtRisk|DataLost"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "CouchbaseCluster {{ $labels.namespace }}/{{ $labels.name }} needs a person: {{ $labels.reason }}."
      - alert: CouchbaseNotReady
        expr: max by (namespace, name) (zonewise_couchbase_condition_false{condition="Ready", reason!~"Paused|Rebalancing"})
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: CouchbaseCluster {{ $labels.namespace }}/{{ $labels.name }} has not been ready for 30 minutes.
      - alert: CouchbaseWouldNotSurviveZoneLoss
        expr: max by (namespace, name, reason) (zonewise_couchbase_condition_false{condition="SurvivesZoneLoss", reason!="NoServerGroups"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "CouchbaseCluster {{ $labels.namespace }}/{{ $labels.name }} would not survive the loss of a zone: {{ $labels.reason }}."

  - name: zonewise-vpa
    rules:
      - alert: WorkloadOutgrowsItsNodes
        expr: |
          max by (namespace, verticalpodautoscaler, container, resource) (vpa_butler_vpa_container_recommendation_excess) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Container {{ $labels.container }} of VPA {{ $labels.namespace }}/{{ $labels.verticalpodautoscaler }} wants more {{ $labels.resource }} than its cap.
