# Prometheus rules over the file that `gpuaccept history --prometheus` writes.
groups:
  - name: gpuaccept
    rules:
      - alert: LeaseInBreach
        expr: gpuaccept_case_breach == 1
        annotations:
          summary: "Clause {{ $labels.clause }} is in breach on {{ $labels.host }}"
      - alert: LeaseClaimDue
        expr: gpuaccept_claim_deadline_timestamp_seconds - time() < 7 * 86400
        annotations:
          summary: "The credit for clause {{ $labels.clause }} in {{ $labels.month }} lapses within a week"
      - alert: LeaseRetestsStopped
        expr: time() - gpuaccept_last_run_timestamp_seconds > 2 * 86400 or absent(gpuaccept_last_run_timestamp_seconds)
        for: 1h
        annotations:
          summary: No re-test has finished for two days
