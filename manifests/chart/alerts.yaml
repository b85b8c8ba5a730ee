# A Prometheus rules file. The value monitoring.alerts installs it as a PrometheusRule.
groups:
  - name: podtailor
    rules:
      - alert: PodtailorDown
        expr: absent(podtailor_ready{job="podtailor"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of podtailor is ready, so workflow pods are refused or left unpatched. Run podtailor doctor.
      - alert: PodtailorCallsFailing
        expr: sum by (name) (rate(apiserver_admission_webhook_rejection_count{name=~".+\\.podtailor\\.dev", error_type="calling_webhook_error"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot call {{ $labels.name }}, and refuses those pods. Run podtailor doctor.
      # The API server counts these apart: with failurePolicy Ignore, a failed call is no rejection.
      - alert: PodtailorCallsFailingOpen
        expr: sum by (name) (rate(apiserver_admission_webhook_fail_open_count{name=~".+\\.podtailor\\.dev"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The API server cannot call {{ $labels.name }}, and admits those objects with no rules applied. Run podtailor doctor.
      - alert: PodtailorNoLeader
        expr: max(podtailor_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of podtailor is the leader, so runners that wait for headroom cannot start. Run podtailor doctor.
      - alert: PodtailorCertificateExpiring
        expr: min by (certificate) (podtailor_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: podtailor's {{ $labels.certificate }} certificate expires in {{ $value | humanizeDuration }}. Run podtailor doctor.
      - alert: PodtailorRulesBroken
        expr: max by (source) (podtailor_source_broken) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rules in {{ $labels.source }} do not load, so their last good version is in force. The ConfigMap's Events give the error.
      - alert: PodtailorRuleFailing
        expr: sum by (rule) (increase(podtailor_rule_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The rule {{ $labels.rule }} fails on some pods. The Events of their runners say why.
      - alert: PodtailorRuleSkipped
        expr: sum by (source, rule) (increase(podtailor_rule_skips_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Some pods were admitted without the rule {{ $labels.rule }}, because their runner or job was not known in time.
      - alert: PodtailorDenyingPods
        expr: >-
          sum(increase(podtailor_admissions_total{result="denied"}[15m])) >= 5
          and
          sum(rate(podtailor_admissions_total{result="denied"}[15m])) / sum(rate(podtailor_admissions_total{result!="dry_run"}[15m])) > 0.2
        labels: {severity: warning}
        annotations:
          summary: podtailor refused more than a fifth of all pods in 15 minutes. The PodDenied Events on their runners name the rules.
      - alert: PodtailorInvalidRequests
        expr: sum(increase(podtailor_admissions_total{result="invalid"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: podtailor receives requests that it cannot read. Its log gives the reason.
      - alert: PodtailorSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(podtailor_admission_duration_seconds_bucket[10m]))) > 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A tenth of admissions take over 2 s. Most likely they wait for ARC to report a runner's job.
      - alert: PodtailorWatchStale
        expr: max by (watch) (podtailor_watch_staleness_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: podtailor has not been able to watch {{ $labels.watch }} for {{ $value | humanizeDuration }}. Run podtailor doctor.
      # A busy cluster always has some runner waiting, so this also asks that no job has started.
      - alert: PodtailorRunnersWaiting
        expr: >-
          sum(podtailor_headroom_reservations{state="waiting"}) > 0
          unless
          sum(increase(podtailor_headroom_handovers_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} runners wait for capacity, and no job with headroom has started for 15 minutes. Their Events say why."
      - alert: PodtailorCachesUnavailable
        expr: sum(rate(podtailor_cache_admissions_total{result="fallback"}[1h])) / sum(rate(podtailor_cache_admissions_total[1h])) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: More than half of the jobs that ask for a cache get an emptyDir instead. Run podtailor caches.
      - alert: PodtailorObserverDown
        expr: max(podtailor_feature_enabled{feature="history"}) == 1 unless on () up{job="podtailor-observer"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: History is on, but no observer answers, so jobs get no records and sizes are not learnt. Run podtailor doctor.
      - alert: PodtailorHistoryUnwritten
        expr: max(podtailor_history_unwritten_records) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The observer cannot store {{ $value }} records. Its log says why.
      - alert: PodtailorHistoryDamaged
        expr: max(podtailor_history_damaged_files) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: The job database was damaged, and was set aside. Restore a backup, or delete the damaged file.
