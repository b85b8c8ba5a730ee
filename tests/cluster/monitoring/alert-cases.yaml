# For each alert, series on which it fires after an hour, and series on which it must not.
# Values are in promtool's notation, one each minute: 0+2x60 is 0, 2, 4 and so on.
PodtailorDown:
  firing: {'podtailor_ready{job="podtailor", pod="a"}': 0x60, 'podtailor_ready{job="podtailor-observer"}': 1x60}
  resting: {'podtailor_ready{job="podtailor", pod="a"}': 0x60, 'podtailor_ready{job="podtailor", pod="b"}': 1x60}
PodtailorCallsFailing:
  firing:
    'apiserver_admission_webhook_rejection_count{name="workflow-pods.podtailor.dev", error_type="calling_webhook_error"}': 0+1x60
  resting:
    'apiserver_admission_webhook_rejection_count{name="workflow-pods.podtailor.dev", error_type="no_error"}': 0+1x60
PodtailorCallsFailingOpen:
  firing: {'apiserver_admission_webhook_fail_open_count{name="runner-pods.podtailor.dev"}': 0+1x60}
  resting:
    'apiserver_admission_webhook_fail_open_count{name="runner-pods.podtailor.dev"}': 7x60
    'apiserver_admission_webhook_fail_open_count{name="pods.example.com"}': 0+1x60
PodtailorNoLeader:
  firing: {'podtailor_leader{pod="a"}': 0x60, 'podtailor_leader{pod="b"}': 1x50 0x10}
  resting: {'podtailor_leader{pod="a"}': 0x60, 'podtailor_leader{pod="b"}': 1x59 0}
PodtailorCertificateExpiring:
  firing: {'podtailor_certificate_expiry_timestamp_seconds{certificate="serving"}': 500000x60}
  resting: {'podtailor_certificate_expiry_timestamp_seconds{certificate="serving"}': 700000x60}
PodtailorRulesBroken:
  firing: {'podtailor_source_broken{source="a/b"}': 1x60}
  resting: {'podtailor_source_broken{source="a/b"}': 1x50 0x10}
PodtailorRuleFailing:
  firing: {'podtailor_rule_errors_total{rule="a"}': 0x55 1x5}
  resting: {'podtailor_rule_errors_total{rule="a"}': 0x30 1x30}
PodtailorRuleSkipped:
  firing: {'podtailor_rule_skips_total{rule="a"}': 0x55 1x5}
  resting: {'podtailor_rule_skips_total{rule="a"}': 0x30 1x30}
PodtailorDenyingPods:
  firing:
    'podtailor_admissions_total{result="denied"}': 0+1x60
    'podtailor_admissions_total{result="patched"}': 0+2x60
  resting:
    'podtailor_admissions_total{result="denied"}': 0+1x60
    'podtailor_admissions_total{result="patched"}': 0+20x60
PodtailorInvalidRequests:
  firing: {'podtailor_admissions_total{result="invalid"}': 0x55 1x5}
  resting: {'podtailor_admissions_total{result="invalid"}': 3x60, 'podtailor_admissions_total{result="patched"}': 0+9x60}
PodtailorSlow:
  firing:
    'podtailor_admission_duration_seconds_bucket{le="1"}': 0+5x60
    'podtailor_admission_duration_seconds_bucket{le="5"}': 0+10x60
    'podtailor_admission_duration_seconds_bucket{le="+Inf"}': 0+10x60
  resting:
    'podtailor_admission_duration_seconds_bucket{le="1"}': 0+95x60
    'podtailor_admission_duration_seconds_bucket{le="5"}': 0+100x60
    'podtailor_admission_duration_seconds_bucket{le="+Inf"}': 0+100x60
PodtailorWatchStale:
  firing: {'podtailor_watch_staleness_seconds{watch="nodes"}': 0+60x60}
  resting: {'podtailor_watch_staleness_seconds{watch="nodes"}': 0x57 60+60x3}
PodtailorRunnersWaiting:
  firing: {'podtailor_headroom_reservations{state="waiting"}': 2x60, podtailor_headroom_handovers_total: 5x60}
  resting: {'podtailor_headroom_reservations{state="waiting"}': 2x60, podtailor_headroom_handovers_total: 0+1x60}
PodtailorCachesUnavailable:
  firing:
    'podtailor_cache_admissions_total{result="fallback"}': 0+2x60
    'podtailor_cache_admissions_total{result="warm"}': 0+1x60
  resting:
    'podtailor_cache_admissions_total{result="fallback"}': 0+1x60
    'podtailor_cache_admissions_total{result="warm"}': 0+2x60
PodtailorObserverDown:
  firing: {'podtailor_feature_enabled{feature="history"}': 1x60}
  resting: {'podtailor_feature_enabled{feature="history"}': 1x60, 'up{job="podtailor-observer"}': 1x60}
PodtailorHistoryUnwritten:
  firing: {podtailor_history_unwritten_records: 3x60}
  resting: {podtailor_history_unwritten_records: 0x60}
PodtailorHistoryDamaged:
  firing: {podtailor_history_damaged_files: 1x60}
  resting: {podtailor_history_damaged_files: 0x60}
