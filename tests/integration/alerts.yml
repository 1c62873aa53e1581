# For `promtool test rules`. Process 1 leaks 1 KiB a second, 2 grows for ten minutes only, and 3 has exited.
rule_files: [../../packaging/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'unfreed_process_info{instance="a",pid="1",comm="shop",state="running"}', values: 1+0x30}
      - {series: 'unfreed_site_leaking{instance="a",pid="1",comm="shop",function="f"}', values: 1+0x30}
      - series: 'unfreed_site_growth_bytes_per_second{instance="a",pid="1",comm="shop",function="f"}'
        values: 1024+0x30
      - {series: 'unfreed_process_leaking_sites{instance="a",pid="1",comm="shop"}', values: 1+0x30}
      - {series: 'unfreed_process_time_to_limit_seconds{instance="a",pid="1",comm="shop"}', values: 1800+0x30}
      - {series: 'unfreed_process_info{instance="a",pid="2",state="running"}', values: 1+0x30}
      - {series: 'unfreed_site_leaking{instance="a",pid="2"}', values: 1+0x10 0+0x19}
      - {series: 'unfreed_site_growth_bytes_per_second{instance="a",pid="2"}', values: 9999+0x30}
      - {series: 'unfreed_process_info{instance="a",pid="3",state="exited"}', values: 1+0x30}
      - {series: 'unfreed_site_leaking{instance="a",pid="3"}', values: 1+0x30}
      - {series: 'unfreed_site_growth_bytes_per_second{instance="a",pid="3"}', values: 9999+0x30}
      - {series: 'unfreed_watch_failed_traces_total{instance="a"}', values: 0+0x10 1+0x19}
    alert_rule_test:
      - {eval_time: 10m, alertname: MemoryLeak, exp_alerts: []}
      - eval_time: 20m
        alertname: MemoryLeak
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: '1', comm: shop, function: f}
            exp_annotations: {summary: shop (1) on a leaks 3.516MiB per hour at f}
      - eval_time: 6m
        alertname: MemoryLimitNear
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, pid: '1', comm: shop}
            exp_annotations:
              summary: shop (1) on a is leaking, and had 30m 0s until its memory limit when it was last traced
      - {eval_time: 10m, alertname: UnfreedCannotTrace, exp_alerts: []}
      - eval_time: 12m
        alertname: UnfreedCannotTrace
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: unfreed on a could not trace a process; see its journal for the cause}
