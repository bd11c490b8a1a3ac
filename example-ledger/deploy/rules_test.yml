# promtool test rules rules_test.yml
rule_files:
  - rules.yml
evaluation_interval: 15s

tests:
  - name: retries fire above a fifth over the whole job, and not for a brief storm
    interval: 15s
    input_series:
      - {series: 'headgate_requests_total{job="storm", instance="a"}', values: 0+1000x20}
      - {series: 'headgate_retries_total{job="storm", instance="a"}', values: 0+500x20}
      - {series: 'headgate_requests_total{job="storm", instance="b"}', values: 0+1000x20}
      - {series: 'headgate_retries_total{job="storm", instance="b"}', values: 0+0x20}
      - {series: 'headgate_requests_total{job="below"}', values: 0+1000x20}
      - {series: 'headgate_retries_total{job="below"}', values: 0+190x20}
      - {series: 'headgate_requests_total{job="brief"}', values: 0 4000+1000x19}
      - {series: 'headgate_retries_total{job="brief"}', values: 0 3000+0x19}
      - {series: 'headgate_requests_total{job="idle"}', values: 0+0x20}
      - {series: 'headgate_retries_total{job="idle"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: HeadgateRetryStorm, eval_time: 1m}
      - alertname: HeadgateRetryStorm
        eval_time: 1m15s
        exp_alerts:
          - exp_labels: {job: storm, severity: critical}
            exp_annotations:
              summary: 25% of the requests to storm are retries
              runbook_url: docs/runbook.md#headgateretrystorm

  - name: shedding fires after five minutes, and not for callers that left
    interval: 15s
    input_series:
      - {series: 'headgate_requests_total{job="full"}', values: 0+1000x30}
      - {series: 'headgate_refused_total{job="full", priority="low", reason="cpu"}', values: 0+40x30}
      - {series: 'headgate_refused_total{job="full", priority="normal", reason="queue_timeout"}', values: 0+60x30}
      - {series: 'headgate_requests_total{job="left"}', values: 0+1000x30}
      - {series: 'headgate_refused_total{job="left", priority="low", reason="canceled"}', values: 0+500x30}
      - {series: 'headgate_requests_total{job="peak"}', values: 0+1000x30}
      - {series: 'headgate_refused_total{job="peak", priority="low", reason="cpu"}', values: 0+500x12 6000+0x17}
    alert_rule_test:
      - {alertname: HeadgateSustainedShedding, eval_time: 5m}
      - alertname: HeadgateSustainedShedding
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: full, severity: warning}
            exp_annotations:
              summary: full refuses 10% of its requests
              runbook_url: docs/runbook.md#headgatesustainedshedding

  - name: critical refusals fire, even if none is admitted; lower ones and a blip do not
    interval: 15s
    input_series:
      - {series: 'headgate_admitted_total{job="some", priority="critical"}', values: 0+990x20}
      - {series: 'headgate_refused_total{job="some", priority="critical", reason="queue_full"}', values: 0+10x20}
      - {series: 'headgate_admitted_total{job="all", priority="critical"}', values: 0+0x20}
      - {series: 'headgate_refused_total{job="all", priority="critical", reason="expired"}', values: 0+10x20}
      - {series: 'headgate_admitted_total{job="lower", priority="critical"}', values: 0+1000x20}
      - {series: 'headgate_refused_total{job="lower", priority="critical", reason="cpu"}', values: 0+0x20}
      - {series: 'headgate_refused_total{job="lower", priority="high", reason="queue_full"}', values: 0+900x20}
      - {series: 'headgate_admitted_total{job="blip", priority="critical"}', values: 0+1000x20}
      - {series: 'headgate_refused_total{job="blip", priority="critical", reason="expired"}', values: 0 200+0x19}
    alert_rule_test:
      - alertname: HeadgateCriticalRefused
        eval_time: 1m15s
        exp_alerts:
          - exp_labels: {job: some, severity: critical}
            exp_annotations:
              summary: some refuses 1% of its critical requests
              runbook_url: docs/runbook.md#headgatecriticalrefused
          - exp_labels: {job: all, severity: critical}
            exp_annotations:
              summary: all refuses 100% of its critical requests
              runbook_url: docs/runbook.md#headgatecriticalrefused

  - name: a breaker fires through its probes, and not for one trip
    interval: 15s
    input_series:
      - {series: 'headgate_outbound_breaker_state{job="ledger", instance="a", dependency="tax", state="open"}', values: 1 1 0 1 0 1 1}
      - {series: 'headgate_outbound_breaker_state{job="ledger", instance="b", dependency="tax", state="open"}', values: 0+0x6}
      - {series: 'headgate_outbound_breaker_state{job="ledger", instance="a", dependency="redis", state="open"}', values: 1 0+0x5}
      - {series: 'headgate_outbound_breaker_state{job="ledger", instance="a", dependency="redis", state="closed"}', values: 0 1+0x5}
    alert_rule_test:
      - {alertname: HeadgateBreakerOpen, eval_time: 45s}
      - alertname: HeadgateBreakerOpen
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: ledger, dependency: tax, severity: warning}
            exp_annotations:
              summary: The breaker for tax is open on 1 of the replicas of ledger
              runbook_url: docs/runbook.md#headgatebreakeropen

  - name: an unreadable CPU fires for its instance, and clears
    interval: 15s
    input_series:
      - {series: 'headgate_cpu_readable{job="ledger", instance="a"}', values: 0+0x24 1+0x5}
      - {series: 'headgate_cpu_readable{job="ledger", instance="b"}', values: 1+0x30}
    alert_rule_test:
      - {alertname: HeadgateCPUUnreadable, eval_time: 4m}
      - alertname: HeadgateCPUUnreadable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: ledger, instance: a, severity: warning}
            exp_annotations:
              summary: a cannot measure its CPU use, so the CPU rule refuses nothing
              runbook_url: docs/runbook.md#headgatecpuunreadable
      - {alertname: HeadgateCPUUnreadable, eval_time: 7m}

  - name: memory that is nearly full or unreadable fires; a large heap or no allowance does not
    interval: 15s
    input_series:
      - {series: 'headgate_memory_live_bytes{instance="leaking"}', values: 950+0x30}
      - {series: 'headgate_memory_allowance_bytes{instance="leaking"}', values: 1000+0x30}
      - {series: 'headgate_memory_live_bytes{instance="large"}', values: 800+0x30}
      - {series: 'headgate_memory_allowance_bytes{instance="large"}', values: 1000+0x30}
      - {series: 'headgate_memory_live_bytes{instance="unlimited"}', values: 950+0x30}
      - {series: 'headgate_memory_allowance_bytes{instance="unlimited"}', values: 0+0x30}
      - {series: 'headgate_memory_readable{instance="large"}', values: 1+0x30}
      - {series: 'headgate_memory_readable{instance="blind"}', values: 0+0x30}
    alert_rule_test:
      - {alertname: HeadgateMemoryNearlyFull, eval_time: 4m}
      - alertname: HeadgateMemoryNearlyFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: leaking, severity: warning}
            exp_annotations:
              summary: leaking uses 95% of its memory allowance
              runbook_url: docs/runbook.md#headgatememorynearlyfull
      - alertname: HeadgateMemoryUnreadable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: blind, severity: warning}
            exp_annotations:
              summary: blind cannot measure its memory use, so the memory rule refuses nothing
              runbook_url: docs/runbook.md#headgatememoryunreadable

  - name: admitted critical requests that fail or time out fire; declined and lower ones do not
    interval: 15s
    input_series:
      - {series: 'headgate_finished_total{job="down", priority="critical", outcome="succeeded"}', values: 0+30x20}
      - {series: 'headgate_finished_total{job="down", priority="critical", outcome="failed"}', values: 0+900x20}
      - {series: 'headgate_finished_total{job="down", priority="critical", outcome="abandoned"}', values: 0+70x20}
      - {series: 'headgate_finished_total{job="well", priority="critical", outcome="declined"}', values: 0+900x20}
      - {series: 'headgate_finished_total{job="well", priority="critical", outcome="failed"}', values: 0+1x20}
      - {series: 'headgate_finished_total{job="well", priority="low", outcome="failed"}', values: 0+900x20}
    alert_rule_test:
      - alertname: HeadgateCriticalFailing
        eval_time: 1m15s
        exp_alerts:
          - exp_labels: {job: down, severity: critical}
            exp_annotations:
              summary: 97% of the critical requests that down admits fail or time out
              runbook_url: docs/runbook.md#headgatecriticalfailing

  - name: alerts fire with a scrape every minute, and not for a replica that has gone
    interval: 1m
    input_series:
      - {series: 'headgate_requests_total{job="slow"}', values: 0+1000x10}
      - {series: 'headgate_retries_total{job="slow"}', values: 0+500x10}
      - {series: 'headgate_admitted_total{job="slow", priority="critical"}', values: 0+900x10}
      - {series: 'headgate_refused_total{job="slow", priority="critical", reason="queue_full"}', values: 0+100x10}
      - {series: 'headgate_finished_total{job="slow", priority="critical", outcome="failed"}', values: 0+900x10}
      - {series: 'headgate_outbound_breaker_state{job="slow", dependency="tax", state="open"}', values: 1+0x10}
      - {series: 'headgate_requests_total{job="gone"}', values: 0+1000x6 stale}
      - {series: 'headgate_retries_total{job="gone"}', values: 0+500x6 stale}
    alert_rule_test:
      - alertname: HeadgateRetryStorm
        eval_time: 8m45s
        exp_alerts:
          - exp_labels: {job: slow, severity: critical}
            exp_annotations:
              summary: 50% of the requests to slow are retries
              runbook_url: docs/runbook.md#headgateretrystorm
      - alertname: HeadgateSustainedShedding
        eval_time: 8m45s
        exp_alerts:
          - exp_labels: {job: slow, severity: warning}
            exp_annotations:
              summary: slow refuses 10% of its requests
              runbook_url: docs/runbook.md#headgatesustainedshedding
      - alertname: HeadgateCriticalRefused
        eval_time: 8m45s
        exp_alerts:
          - exp_labels: {job: slow, severity: critical}
            exp_annotations:
              summary: slow refuses 10% of its critical requests
              runbook_url: docs/runbook.md#headgatecriticalrefused
      - alertname: HeadgateCriticalFailing
        eval_time: 8m45s
        exp_alerts:
          - exp_labels: {job: slow, severity: critical}
            exp_annotations:
              summary: 100% of the critical requests that slow admits fail or time out
              runbook_url: docs/runbook.md#headgatecriticalfailing
      - alertname: HeadgateBreakerOpen
        eval_time: 8m45s
        exp_alerts:
          - exp_labels: {job: slow, dependency: tax, severity: warning}
            exp_annotations:
              summary: The breaker for tax is open on 1 of the replicas of slow
              runbook_url: docs/runbook.md#headgatebreakeropen
