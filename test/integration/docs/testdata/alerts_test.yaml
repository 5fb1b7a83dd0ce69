# For "promtool test rules". Each case lists every alert that fires, so a false alarm fails too.
rule_files: [../../../../manifests/monitoring/alerts.yaml]
tests:
  - name: a healthy operator with an unused loop and routine work
    interval: 1m
    input_series:
      - {series: 'zonewise_loop_running{loop="varnish",pod="leader"}', values: 1+0x90}
      - {series: 'zonewise_loop_running{loop="varnish",pod="standby"}', values: 0+0x90}
      - {series: 'zonewise_loop_running{loop="vpa",pod="leader"}', values: 0+0x90}
      - {series: 'zonewise_syncs_total{controller="varnish",result="conflict"}', values: 0+5x90}
      - {series: 'zonewise_syncs_total{controller="varnish",result="error"}', values: 3+0x90}
      - {series: 'zonewise_varnish_condition_false{name="a",condition="PodsUpdated",reason="AwaitingPodDeletion"}', values: 1+0x90}
      - {series: 'zonewise_couchbase_condition_false{name="a",condition="Ready",reason="Rebalancing"}', values: 1+0x90}
      - {series: 'zonewise_couchbase_condition_false{name="a",condition="SurvivesZoneLoss",reason="NoServerGroups"}', values: 1+0x90}
      - {series: 'vpa_butler_vpa_container_recommendation_excess{container="a"}', values: -2+0x90}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}

  - name: no operator
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ZonewiseDown"}', value: 1}]

  - name: everything else goes wrong
    interval: 1m
    input_series:
      - {series: 'zonewise_loop_running{loop="varnish"}', values: 1+0x90}
      - {series: 'zonewise_loop_running{loop="vpa"}', values: 1+0x10 0+0x80}
      - {series: 'zonewise_cache_failing{loop="varnish",resource="services"}', values: 1+0x90}
      - {series: 'zonewise_syncs_total{controller="varnish",result="error"}', values: 0+2x90}
      - {series: 'zonewise_varnish_condition_false{name="a",condition="Ready",reason="NameClash"}', values: 1+0x90}
      - {series: 'zonewise_varnish_condition_false{name="b",condition="Ready",reason="VCLError"}', values: 1+0x90}
      - {series: 'zonewise_varnish_condition_false{name="b",condition="VCLCurrent",reason="VCLError"}', values: 1+0x90}
      - {series: 'zonewise_varnish_condition_false{name="c",condition="BackendsFound",reason="NoBackends"}', values: 1+0x90}
      - {series: 'zonewise_couchbase_condition_false{name="a",condition="Ready",reason="ZoneLost"}', values: 1+0x90}
      - {series: 'zonewise_couchbase_condition_false{name="b",condition="SurvivesZoneLoss",reason="LosesQuorum"}', values: 1+0x90}
      - {series: 'vpa_butler_vpa_container_recommendation_excess{container="a"}', values: 2+0x90}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="ZonewiseLoopStopped"}', value: 1}
          - {labels: '{alertname="ZonewiseCacheFailing"}', value: 1}
          - {labels: '{alertname="ZonewiseSyncsFailing"}', value: 1}
          - {labels: '{alertname="VarnishClusterNotReady"}', value: 1}
          - {labels: '{alertname="VarnishVCLBroken"}', value: 1}
          - {labels: '{alertname="VarnishHasNoBackends"}', value: 1}
          - {labels: '{alertname="CouchbaseUnavailable"}', value: 1}
          - {labels: '{alertname="CouchbaseNotReady"}', value: 1}
          - {labels: '{alertname="CouchbaseWouldNotSurviveZoneLoss"}', value: 1}
          - {labels: '{alertname="WorkloadOutgrowsItsNodes"}', value: 1}
