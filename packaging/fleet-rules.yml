# Prometheus rules that rank the leaks of many machines by finding. Add this file to rule_files.
# A finding has the same id on every host. Each rule returns at most 100 series.
groups:
  - name: unfreed-fleet
    interval: 1m
    rules:
      - record: finding:unfreed_growth_bytes_per_second:sum
        expr: topk(100, sum by (finding, function, location) (unfreed_finding_growth_bytes_per_second))

      - record: finding:unfreed_bytes:sum
        expr: >
          sum by (finding, function, location) (unfreed_finding_bytes)
          and finding:unfreed_growth_bytes_per_second:sum

      - record: finding:unfreed_processes:sum
        expr: >
          sum by (finding, function, location) (unfreed_finding_processes)
          and finding:unfreed_growth_bytes_per_second:sum

      # `for` exceeds trace_duration, so a cache that fills during one trace raises no alert.
      - alert: LeakFound
        expr: topk(100, unfreed_finding_growth_bytes_per_second * 3600 > 1024 * 1024)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.comm }} {{ if $labels.pod }}in pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else }}on
            {{ $labels.instance }}{{ end }} leaks {{ $value | humanize1024 }}B per hour at
            {{ $labels.function }} ({{ $labels.location }})

      - alert: LeakKills
        expr: >
          topk(100, unfreed_finding_killed_processes > 0
          unless unfreed_finding_killed_processes == unfreed_finding_killed_processes offset 1h)
        labels:
          severity: critical
        annotations:
          summary: >-
            {{ $labels.comm }} {{ if $labels.pod }}in pod {{ $labels.namespace }}/{{ $labels.pod }}{{ else }}on
            {{ $labels.instance }}{{ end }} was OOM-killed with a leak at
            {{ $labels.function }} ({{ $labels.location }})
