# Alerts for a Prometheus that scrapes every node of a cluster in one job, named dhara.
groups:
  - name: dhara
    rules:
      - alert: DharaDown
        expr: up{job="dhara"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          description: "Start the node, or read the last lines of its log."

      - alert: DharaNoController
        expr: dhara_controller_reachable == 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} hears no controller."
          description: "Run `dhara cluster status`, and start the voters that do not answer."

      - alert: DharaOfflinePartitions
        expr: max by (job) (dhara_cluster_offline_partitions) > 0
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have no leader."
          description: "Start a node that has them. `dhara cluster status` names them."

      - alert: DharaWritesRefused
        expr: dhara_under_min_isr_partitions > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} are below min.insync.replicas."
          description: "Bring their other replicas back."

      - alert: DharaUnderReplicated
        expr: dhara_under_replicated_partitions > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions on {{ $labels.instance }} have a replica out of sync."
          description: "Look for a node that is down, or whose disk or network is slow."

      - alert: DharaDiskFull
        expr: dhara_disk_full == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes, because its disk is full."
          description: "Trim or delete a topic, or shorten its retention. Delete no file by hand."

      - alert: DharaDiskFilling
        expr: dhara_disk_free_bytes / dhara_disk_size_bytes < 0.15
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk free."
          description: "Shorten the retention of the largest topics, or add a node."

      - alert: DharaSlowCommits
        expr: >-
          histogram_quantile(0.99, rate(dhara_shard_commit_duration_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} takes over 100 ms to commit at p99."
          description: "Look for a failing disk, or for other work on it."

      - alert: DharaShardSaturated
        expr: rate(dhara_shard_busy_seconds_total[5m]) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} of {{ $labels.instance }} fills its core."
          description: "Look for a hot partition in the console, or add cores or nodes."

      - alert: DharaStorageErrors
        expr: >-
          sum by (job, instance) (rate(dhara_request_errors_total{error="KAFKA_STORAGE_ERROR"}[5m])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} answers with storage errors."
          description: "Its log has the cause."

      - alert: DharaDiskDamaged
        expr: dhara_damaged_ranges > 0 or increase(dhara_repaired_ranges_total[1h]) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has found damage on its disk."
          description: "It repairs that from other replicas. Check the disk, and start any replica that is down."

      - alert: DharaRecordsLost
        expr: dhara_lost_ranges > 0
        labels: { severity: critical }
        annotations:
          summary: "No replica has a good copy of some records of {{ $labels.instance }}."
          description: "Readers skip them. Its log has their offsets."

      - alert: DharaGroupFallingBehind
        expr: >-
          sum by (job, group, topic) (dhara_group_lag_records) > 10000
          and deriv(sum by (job, group, topic) (dhara_group_lag_records)[10m:1m]) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is ever further behind in {{ $labels.topic }}."
          description: "`dhara group describe` shows whether it lacks members or has a hot partition."
