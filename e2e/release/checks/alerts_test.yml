# For `promtool test rules`: which alerts fire, and when.
rule_files: [../../../deploy/alerts.yml]
tests:
  - name: a node loses Redis, and is taken over
    interval: 1m
    input_series:
      - {series: 'cellblock_lease_held{job="cellblock",instance="a"}', values: 1x4 0x30}
      - {series: 'cellblock_lease_held{job="cellblock",instance="b"}', values: 1x35}
      - {series: 'cellblock_cluster_nodes{job="cellblock",instance="a"}', values: 2x35}
      - {series: 'cellblock_cluster_nodes{job="cellblock",instance="b"}', values: 2x4 1x30}
      - {series: 'cellblock_sessions_taken_over_total{job="cellblock",instance="b"}', values: 0x5 7x29}
    promql_expr_test:
      - {expr: &firing 'count by (alertname, instance) (ALERTS{alertstate="firing"})', eval_time: 4m}
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="CellblockLeaseLost",instance="a"}', value: 1}
          - {labels: '{alertname="CellblockSessionsTakenOver"}', value: 1}
          - {labels: '{alertname="CellblockNodesDisagree"}', value: 1}
  - name: a cluster shrinks to one node, beside one that never had more
    interval: 1m
    input_series:
      - {series: 'cellblock_cluster_nodes{job="cellblock",instance="a"}', values: 3x4 1x30}
      - {series: 'cellblock_cluster_nodes{job="small",instance="z"}', values: 1x35}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m}
      - {expr: *firing, eval_time: 20m, exp_samples: [{labels: '{alertname="CellblockLastNode"}', value: 1}]}
  - name: a rolling upgrade is quiet
    interval: 1m
    input_series:
      - {series: 'cellblock_cluster_nodes{job="cellblock",instance="a"}', values: 2x2 3 3 stale}
      - {series: 'cellblock_cluster_nodes{job="cellblock",instance="b"}', values: 2x3 3 2x20}
      - {series: 'cellblock_cluster_nodes{job="cellblock",instance="c"}', values: _x3 3 3 2x20}
      - {series: 'cellblock_sessions_taken_over_total{job="cellblock",instance="b"}', values: 4x24}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m}
      - {expr: *firing, eval_time: 15m}
