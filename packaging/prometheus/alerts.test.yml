# For `promtool test rules`. Node a has every trouble, and node b none.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: up{job="dhara",instance="a"}
        values: 0x40
      - series: up{job="dhara",instance="b"}
        values: 1x40
      - series: dhara_controller_reachable{job="dhara",instance="a"}
        values: 0x40
      - series: dhara_controller_reachable{job="dhara",instance="b"}
        values: 1x40
      - series: dhara_cluster_offline_partitions{job="dhara",instance="a"}
        values: 2x40
      - series: dhara_cluster_offline_partitions{job="dhara",instance="b"}
        values: 0x40
      - series: dhara_under_min_isr_partitions{job="dhara",instance="a"}
        values: 1x40
      - series: dhara_under_min_isr_partitions{job="dhara",instance="b"}
        values: 0x40
      - series: dhara_under_replicated_partitions{job="dhara",instance="a"}
        values: 1x40
      - series: dhara_under_replicated_partitions{job="dhara",instance="b"}
        values: 0x40
      - series: dhara_disk_full{job="dhara",instance="a"}
        values: 1x40
      - series: dhara_disk_full{job="dhara",instance="b"}
        values: 0x40
      - series: dhara_disk_free_bytes{job="dhara",instance="a"}
        values: 10x40
      - series: dhara_disk_free_bytes{job="dhara",instance="b"}
        values: 20x40
      - series: dhara_disk_size_bytes{job="dhara",instance="a"}
        values: 100x40
      - series: dhara_disk_size_bytes{job="dhara",instance="b"}
        values: 100x40
      - series: dhara_shard_commit_duration_seconds_bucket{job="dhara",instance="a",le="0.1"}
        values: 0+90x40
      - series: dhara_shard_commit_duration_seconds_bucket{job="dhara",instance="b",le="0.1"}
        values: 0+100x40
      - series: dhara_shard_commit_duration_seconds_bucket{job="dhara",instance="a",le="0.2"}
        values: 0+100x40
      - series: dhara_shard_commit_duration_seconds_bucket{job="dhara",instance="b",le="0.2"}
        values: 0+100x40
      - series: dhara_shard_commit_duration_seconds_bucket{job="dhara",instance="a",le="+Inf"}
        values: 0+100x40
      - series: dhara_shard_commit_duration_seconds_bucket{job="dhara",instance="b",le="+Inf"}
        values: 0+100x40
      - series: dhara_shard_busy_seconds_total{job="dhara",instance="a"}
        values: 0+57x40
      - series: dhara_shard_busy_seconds_total{job="dhara",instance="b"}
        values: 0+30x40
      - series: dhara_request_errors_total{job="dhara",instance="a",error="KAFKA_STORAGE_ERROR"}
        values: 0+1x40
      - series: dhara_request_errors_total{job="dhara",instance="b",error="KAFKA_STORAGE_ERROR"}
        values: 5x40
      - series: dhara_damaged_ranges{job="dhara",instance="a"}
        values: 0x40
      - series: dhara_repaired_ranges_total{job="dhara",instance="a"}
        values: 0x10 1x30
      - series: dhara_repaired_ranges_total{job="dhara",instance="b"}
        values: 0x40
      - series: dhara_lost_ranges{job="dhara",instance="a"}
        values: 1x40
      - series: dhara_lost_ranges{job="dhara",instance="b"}
        values: 0x40
      - series: dhara_group_lag_records{job="dhara",group="stuck"}
        values: 20000+1000x40
      - series: dhara_group_lag_records{job="dhara",group="catching-up"}
        values: 90000-1000x40
    promql_expr_test:
      - expr: count by (alertname, instance, group) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - { labels: '{alertname="DharaDown",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaNoController",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaOfflinePartitions"}', value: 1 }
          - { labels: '{alertname="DharaWritesRefused",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaUnderReplicated",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaDiskFull",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaDiskFilling",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaSlowCommits",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaShardSaturated",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaStorageErrors",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaDiskDamaged",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaRecordsLost",instance="a"}', value: 1 }
          - { labels: '{alertname="DharaGroupFallingBehind",group="stuck"}', value: 1 }
