# A Prometheus rules file. The value monitoring.alerts installs it as a PrometheusRule.
groups:
  - name: podtailor
    rules:
      - alert: PodtailorDown
        expr: absent(up{job="podtailor"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of podtailor answers, so workflow pods are refused or left unpatched.
      - alert: PodtailorCallsFailing
        expr: sum by (name) (rate(apiserver_admission_webhook_rejection_count{name=~".+\\.podtailor\\.dev", error_type="calling_webhook_error"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot call {{ $labels.name }}. Run podtailor doctor.
      - alert: PodtailorCertificateExpiring
        expr: min by (certificate) (podtailor_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: podtailor's {{ $labels.certificate }} certificate expires in {{ $value | humanizeDuration }}.
      - alert: PodtailorRulesBroken
        expr: max by (source) (podtailor_source_broken) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rules in {{ $labels.source }} do not load, so their last good version is in force.
      - alert: PodtailorRuleFailing
        expr: sum by (rule) (increase(podtailor_rule_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} fails on some pods. The Events of their runners say why.
      - alert: PodtailorInvalidRequests
        expr: sum(increase(podtailor_admissions_total{result="invalid"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: podtailor is sent requests that it cannot read.
      - alert: PodtailorSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(podtailor_admission_duration_seconds_bucket[10m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of admissions take over 2 s, most likely waiting for a runner's job.
      - alert: PodtailorWatchStale
        expr: max by (watch) (podtailor_watch_staleness_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: podtailor's view of {{ $labels.watch }} is {{ $value | humanizeDuration }} old.
