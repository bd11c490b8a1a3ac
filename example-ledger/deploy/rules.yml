# Alerts for any service that exports Headgate's metrics. Put the address of
# your copy of the docs in front of each runbook_url.
groups:
  - name: headgate
    rules:
      # Rates are taken over 30 seconds, so that a brief storm has left the window
      # before "for" runs out. When scrapes are too far apart for that, the last
      # two are used. The "and" drops a replica that has gone.
      - record: headgate:requests:rate
        expr: rate(headgate_requests_total[30s]) or (irate(headgate_requests_total[5m]) and headgate_requests_total)
      - record: headgate:retries:rate
        expr: rate(headgate_retries_total[30s]) or (irate(headgate_retries_total[5m]) and headgate_retries_total)
      - record: headgate:admitted:rate
        expr: rate(headgate_admitted_total[30s]) or (irate(headgate_admitted_total[5m]) and headgate_admitted_total)
      - record: headgate:refused:rate
        expr: rate(headgate_refused_total[30s]) or (irate(headgate_refused_total[5m]) and headgate_refused_total)
      - record: headgate:finished:rate
        expr: rate(headgate_finished_total[30s]) or (irate(headgate_finished_total[5m]) and headgate_finished_total)

      - alert: HeadgateRetryStorm
        expr: |
          sum by (job) (headgate:retries:rate)
            / sum by (job) (headgate:requests:rate) > 0.2
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to {{ $labels.job }} are retries"
          runbook_url: docs/runbook.md#headgateretrystorm

      # A caller that left was not turned away, here or in the next rule.
      - alert: HeadgateSustainedShedding
        expr: |
          sum by (job) (headgate:refused:rate{reason!="canceled"})
            / sum by (job) (headgate:requests:rate) > 0.05
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of its requests"
          runbook_url: docs/runbook.md#headgatesustainedshedding

      - alert: HeadgateCriticalRefused
        expr: |
          sum by (job) (headgate:refused:rate{priority="critical", reason!="canceled"})
            / (
              sum by (job) (headgate:refused:rate{priority="critical"})
              + sum by (job) (headgate:admitted:rate{priority="critical"})
            ) > 0.001
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} refuses {{ $value | humanizePercentage }} of its critical requests"
          runbook_url: docs/runbook.md#headgatecriticalrefused

      # Failed is the server's own error; abandoned is a deadline that passed, or a
      # caller that left, while the handler ran.
      - alert: HeadgateCriticalFailing
        expr: |
          sum by (job) (headgate:finished:rate{priority="critical", outcome=~"failed|abandoned"})
            / sum by (job) (headgate:finished:rate{priority="critical"}) > 0.01
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value | humanizePercentage }} of the critical requests that {{ $labels.job }} admits fail or time out"
          runbook_url: docs/runbook.md#headgatecriticalfailing

      # A breaker is half open during each probe, which must not restart the clock.
      - alert: HeadgateBreakerOpen
        expr: |
          count by (job, dependency) ((
            max_over_time(headgate_outbound_breaker_state{state="open"}[30s])
            or headgate_outbound_breaker_state{state="open"}
          ) == 1)
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: "The breaker for {{ $labels.dependency }} is open on {{ $value }} of the replicas of {{ $labels.job }}"
          runbook_url: docs/runbook.md#headgatebreakeropen

      - alert: HeadgateCPUUnreadable
        expr: headgate_cpu_readable == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot measure its CPU use, so the CPU rule refuses nothing"
          runbook_url: docs/runbook.md#headgatecpuunreadable

      # Requests are held below this, so it is a leak, a cache or another process.
      - alert: HeadgateMemoryNearlyFull
        expr: headgate_memory_live_bytes / (headgate_memory_allowance_bytes > 0) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its memory allowance"
          runbook_url: docs/runbook.md#headgatememorynearlyfull

      - alert: HeadgateMemoryUnreadable
        expr: headgate_memory_readable == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot measure its memory use, so the memory rule refuses nothing"
          runbook_url: docs/runbook.md#headgatememoryunreadable
