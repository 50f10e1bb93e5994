# Prometheus alert rules for Cellblock. They expect the scrape job to be named cellblock.
groups:
  - name: cellblock
    rules:
      - alert: CellblockDown
        expr: up{job="cellblock"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't be scraped"
          description: The gateway is down, or the scrape's token has expired. Its sandboxes keep running.
      - alert: CellblockStoreDown
        expr: cellblock_store_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't reach its store"
          description: Code still runs and changes wait in the journal, but history and variables can't be read.
      - alert: CellblockTokenFileUnreadable
        expr: cellblock_token_file_readable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} can't read tokens.json"
          description: The tokens read last stay in force, so a revocation has no effect. The gateway's log has the cause.
      - alert: CellblockServerErrors
        expr: |
          sum by (instance) (rate(cellblock_http_requests_total{code="500"}[5m]))
            / sum by (instance) (rate(cellblock_http_requests_total[5m])) > 0.02
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 2% of requests to {{ $labels.instance }} fail"
          description: The gateway's log names each failed route and its cause.
      - alert: CellblockTurningWorkAway
        expr: sum by (instance) (rate(cellblock_http_requests_total{code=~"503|507"}[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is out of room"
          description: Its memory, its disk or the snapshot quota is full, or its store is down.
      - alert: CellblockSnapshotsFailing
        expr: increase(cellblock_snapshot_failures_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Snapshots fail on {{ $labels.instance }}"
          description: Sessions can't sleep or be checkpointed. Look at the data folder's disk and the snapshot quota.
      - alert: CellblockKernelsDying
        expr: |
          increase(cellblock_kernel_deaths_total[15m]) > 10
            and increase(cellblock_kernel_deaths_total[15m]) > 0.05 * increase(cellblock_executions_total[15m])
        labels: {severity: warning}
        annotations:
          summary: "Many kernels die on {{ $labels.instance }}"
          description: The audit log says whose they are, and whether a limit ended them.
      - alert: CellblockSlowStarts
        expr: |
          histogram_quantile(0.9, sum by (instance, le) (
            rate(cellblock_http_request_duration_seconds_bucket{route=~"POST /v1/sessions|POST /api/kernels"}[10m]))) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sessions start slowly on {{ $labels.instance }}"
          description: The node is short of CPU or memory, or an image has no template.
      - alert: CellblockRefusedTokens
        expr: sum by (instance) (rate(cellblock_http_requests_total{code="401"}[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses many tokens"
          description: The audit log's records of the type refused have the addresses.
      - alert: CellblockRefusedConnections
        expr: rate(cellblock_outbound_connections_refused_total[5m]) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Sessions on {{ $labels.instance }} keep trying hosts that they can't reach"
          description: The audit log's records of the type connection have the sessions and hosts.
      - alert: CellblockOutOfDescriptors
        expr: process_open_fds{job="cellblock"} / process_max_fds{job="cellblock"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit of open files"
          description: Raise the gateway's limit, as with LimitNOFILE in systemd.
  - name: cellblock-cluster
    rules:
      - alert: CellblockLeaseLost
        expr: cellblock_lease_held == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has lost its lease"
          description: It can't reach Redis. Its sessions are frozen, and other nodes may take them over.
      - alert: CellblockSessionsTakenOver
        expr: sum by (job) (increase(cellblock_sessions_taken_over_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A node was lost without a drain
          description: Its sessions came back on other nodes from their last checkpoints, and lost what ran after those.
      - alert: CellblockNodesDisagree
        expr: max by (job) (cellblock_cluster_nodes) != min by (job) (cellblock_cluster_nodes)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Nodes count different numbers of nodes
          description: Some can't reach Redis, or they don't all use the same one.
      - alert: CellblockLastNode
        expr: max by (job) (cellblock_cluster_nodes) == 1 and max by (job) (max_over_time(cellblock_cluster_nodes[6h])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The cluster is down to one node
          description: A drain has nowhere to move sessions, and a loss leaves no node to take them over.
