# Prometheus alerting rules for `unfreed watch` and `unfreed --listen`. Add this file to rule_files.
groups:
  - name: unfreed
    rules:
      # `for` exceeds trace_duration, so a cache that fills during one trace raises no alert.
      - alert: MemoryLeak
        expr: >
          unfreed_site_growth_bytes_per_second * 3600 > 1024 * 1024
          and unfreed_site_leaking == 1
          and on (instance, job, pid) unfreed_process_info{state="running"}
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.comm }} ({{ $labels.pid }}) on {{ $labels.instance }} leaks
            {{ $value | humanize1024 }}B per hour at {{ $labels.function }}

      - alert: MemoryLimitNear
        expr: unfreed_process_time_to_limit_seconds < 3600 and unfreed_process_leaking_sites > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.comm }} ({{ $labels.pid }}) on {{ $labels.instance }} is leaking, and had
            {{ $value | humanizeDuration }} until its memory limit when it was last traced

      - alert: UnfreedCannotTrace
        expr: increase(unfreed_watch_failed_traces_total[1h]) > 0
        labels:
          severity: info
        annotations:
          summary: unfreed on {{ $labels.instance }} could not trace a process; see its journal for the cause
