# For `promtool test rules`. Finding aa leaks slowly in two pods on two nodes, and bb faster in one unit, but
# less than both together. cc grows for ten minutes only, and dd kills its process.
rule_files: [../../packaging/fleet-rules.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - series: 'unfreed_finding_growth_bytes_per_second{instance="a",finding="aa",function="f",location="f.c:7",comm="shop",namespace="prod",pod="shop-1"}'
        values: 1024+0x30
      - series: 'unfreed_finding_growth_bytes_per_second{instance="b",finding="aa",function="f",location="f.c:7",comm="shop",namespace="prod",pod="shop-2"}'
        values: 256+0x30
      - series: 'unfreed_finding_growth_bytes_per_second{instance="b",finding="bb",function="g",location="g.c:9",comm="db",unit="db.service"}'
        values: 1100+0x30
      - {series: 'unfreed_finding_growth_bytes_per_second{instance="b",finding="cc"}', values: 9999+0x10 stale}
      - {series: 'unfreed_finding_bytes{instance="a",finding="aa",function="f",location="f.c:7"}', values: 5+0x30}
      - {series: 'unfreed_finding_bytes{instance="b",finding="aa",function="f",location="f.c:7"}', values: 7+0x30}
      - {series: 'unfreed_finding_processes{instance="a",finding="aa",function="f",location="f.c:7"}', values: 4+0x30}
      - {series: 'unfreed_finding_processes{instance="b",finding="aa",function="f",location="f.c:7"}', values: 1+0x30}
      - series: 'unfreed_finding_killed_processes{instance="a",finding="dd",function="h",location="h.c:1",comm="job"}'
        values: 0+0x4 1+0x90
    promql_expr_test:
      - expr: topk(1, finding:unfreed_growth_bytes_per_second:sum)
        eval_time: 20m
        exp_samples:
          - {labels: 'finding:unfreed_growth_bytes_per_second:sum{finding="aa",function="f",location="f.c:7"}', value: 1280}
      - expr: finding:unfreed_bytes:sum + finding:unfreed_processes:sum * 100
        eval_time: 20m
        exp_samples: [{labels: '{finding="aa",function="f",location="f.c:7"}', value: 512}]
    alert_rule_test:
      - {eval_time: 10m, alertname: LeakFound, exp_alerts: []}
      - eval_time: 20m
        alertname: LeakFound
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, finding: aa, function: f, location: 'f.c:7', comm: shop, namespace: prod, pod: shop-1}
            exp_annotations: {summary: 'shop in pod prod/shop-1 leaks 3.516MiB per hour at f (f.c:7)'}
          - exp_labels: {severity: warning, instance: b, finding: bb, function: g, location: 'g.c:9', comm: db, unit: db.service}
            exp_annotations: {summary: 'db on b leaks 3.777MiB per hour at g (g.c:9)'}
      - {eval_time: 4m, alertname: LeakKills, exp_alerts: []}
      - eval_time: 5m
        alertname: LeakKills
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, finding: dd, function: h, location: 'h.c:1', comm: job}
            exp_annotations: {summary: 'job on a was OOM-killed with a leak at h (h.c:1)'}
      - {eval_time: 70m, alertname: LeakKills, exp_alerts: []}
