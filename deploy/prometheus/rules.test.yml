# promtool test rules rules.test.yml
# In each test the node `bad` must raise the alert, and nodes just short of it must not.
rule_files: [rules.yml]
evaluation_interval: 1m

tests:
  - name: a fast burn
    interval: 1m
    input_series:
      - { series: 'csac_violation_slots_total{node="bad"}', values: 0+300x10 }
      - { series: 'csac_violation_slots_total{node="good"}', values: 0+200x10 }
      - { series: 'csac_violation_slots_total{node="no-budget"}', values: 0+6000x10 }
      - { series: 'csac_active_slots_total{node="bad"}', values: 0+6000x10 }
      - { series: 'csac_active_slots_total{node="good"}', values: 0+6000x10 }
      - { series: 'csac_active_slots_total{node="no-budget"}', values: 0+6000x10 }
      - { series: 'csac_budget_ratio{node="bad"}', values: 0.01x10 }
      - { series: 'csac_budget_ratio{node="good"}', values: 0.01x10 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacBudgetBurningFast", alertstate="firing"})
        eval_time: 10m
        exp_samples: &only_bad [{ labels: '{node="bad"}', value: 1 }]

  - name: a slow burn
    interval: 1m
    input_series:
      - { series: 'csac_violation_slots_total{node="bad"}', values: 0+70x70 }
      - { series: 'csac_violation_slots_total{node="good"}', values: 0+50x70 }
      - { series: 'csac_violation_slots_total{node="recovered"}', values: 0+600x60 36000x9 }
      - { series: 'csac_active_slots_total{node="bad"}', values: 0+6000x70 }
      - { series: 'csac_active_slots_total{node="good"}', values: 0+6000x70 }
      - { series: 'csac_active_slots_total{node="recovered"}', values: 0+6000x70 }
      - { series: 'csac_budget_ratio{node="bad"}', values: 0.01x70 }
      - { series: 'csac_budget_ratio{node="good"}', values: 0.01x70 }
      - { series: 'csac_budget_ratio{node="recovered"}', values: 0.01x70 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacBudgetExceeded", alertstate="firing"})
        eval_time: 70m
        exp_samples: *only_bad

  - name: late and lost packets
    interval: 1m
    input_series:
      - { series: 'csac_packets_received_total{node="bad"}', values: 0+1000x30 }
      - { series: 'csac_packets_missed_total{node="bad"}', values: 0+22x30 }
      - { series: 'csac_packets_dropped_total{node="bad", reason="full"}', values: 0+6x30 }
      - { series: 'csac_packets_dropped_total{node="bad", reason="expired"}', values: 0+6x30 }
      - { series: 'csac_max_missed_ratio{node="bad"}', values: 0.02x30 }
      - { series: 'csac_packets_received_total{node="good"}', values: 0+1000x30 }
      - { series: 'csac_packets_missed_total{node="good"}', values: 0+18x30 }
      - { series: 'csac_packets_dropped_total{node="good", reason="full"}', values: 0+8x30 }
      - { series: 'csac_max_missed_ratio{node="good"}', values: 0.02x30 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacPacketsMissed", alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad
      - expr: count by (node) (ALERTS{alertname="CsacPacketsDropped", alertstate="firing"})
        eval_time: 30m
        exp_samples: *only_bad

  - name: a fast burn of max_missed alone
    interval: 1m
    input_series:
      - { series: 'csac_packets_missed_total{node="bad"}', values: 0+50x10 }
      - { series: 'csac_packets_received_total{node="bad"}', values: 0+1000x10 }
      - { series: 'csac_max_missed_ratio{node="bad"}', values: 0.01x10 }
      - { series: 'csac_packets_missed_total{node="good"}', values: 0+30x10 }
      - { series: 'csac_packets_received_total{node="good"}', values: 0+1000x10 }
      - { series: 'csac_max_missed_ratio{node="good"}', values: 0.01x10 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacBudgetBurningFast", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: a slow burn of max_missed alone
    interval: 1m
    input_series:
      - { series: 'csac_packets_missed_total{node="bad"}', values: 0+12x70 }
      - { series: 'csac_packets_received_total{node="bad"}', values: 0+1000x70 }
      - { series: 'csac_max_missed_ratio{node="bad"}', values: 0.01x70 }
      - { series: 'csac_packets_missed_total{node="good"}', values: 0+8x70 }
      - { series: 'csac_packets_received_total{node="good"}', values: 0+1000x70 }
      - { series: 'csac_max_missed_ratio{node="good"}', values: 0.01x70 }
      - { series: 'csac_packets_missed_total{node="recovered"}', values: 0+100x60 6000x9 }
      - { series: 'csac_packets_received_total{node="recovered"}', values: 0+1000x70 }
      - { series: 'csac_max_missed_ratio{node="recovered"}', values: 0.01x70 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacBudgetExceeded", alertstate="firing"})
        eval_time: 70m
        exp_samples: *only_bad

  - name: packets that are stuck
    interval: 1m
    input_series:
      - { series: 'csac_oldest_wait_seconds{node="bad"}', values: 0+60x10 }
      - { series: 'csac_deadline_seconds{node="bad"}', values: 1x10 }
      - { series: 'csac_max_missed_ratio{node="bad"}', values: 0.01x10 }
      - { series: 'csac_oldest_wait_seconds{node="good"}', values: 0.5x8 2 0.5 }
      - { series: 'csac_deadline_seconds{node="good"}', values: 1x10 }
      - { series: 'csac_max_missed_ratio{node="good"}', values: 0.01x10 }
      - { series: 'csac_oldest_wait_seconds{node="no-budget"}', values: 0+60x10 }
      - { series: 'csac_deadline_seconds{node="no-budget"}', values: 1x10 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacPacketsOverdue", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: the guard at work on max_missed alone
    interval: 1m
    input_series:
      - { series: 'csac_packets_missed_total{node="bad"}', values: 0+8x60 }
      - { series: 'csac_packets_received_total{node="bad"}', values: 0+1000x60 }
      - { series: 'csac_max_missed_ratio{node="bad"}', values: 0.01x60 }
      - { series: 'csac_packets_missed_total{node="min-share"}', values: 0+1x60 }
      - { series: 'csac_packets_received_total{node="min-share"}', values: 0+1000x60 }
      - { series: 'csac_max_missed_ratio{node="min-share"}', values: 0.01x60 }
      - { series: 'csac_guard_interventions_total{node="bad"}', values: 0+600x60 }
      - { series: 'csac_active_slots_total{node="bad"}', values: 0+6000x60 }
      - { series: 'csac_guard_interventions_total{node="min-share"}', values: 0+600x60 }
      - { series: 'csac_active_slots_total{node="min-share"}', values: 0+6000x60 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacGuardCarryingPolicy", alertstate="firing"})
        eval_time: 60m
        exp_samples: *only_bad

  - name: the fallback
    interval: 1m
    input_series:
      - { series: 'csac_policy_fallback{node="bad"}', values: 0 0 1 1 1 }
      - { series: 'csac_policy_fallback{node="mended"}', values: 1 1 1 0 0 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacFallbackInUse", alertstate="firing"})
        eval_time: 4m
        exp_samples: *only_bad

  - name: the guard at work
    interval: 1m
    input_series:
      - { series: 'csac_guard_interventions_total{node="bad"}', values: 0+600x60 }
      - { series: 'csac_guard_interventions_total{node="good"}', values: 0+200x60 }
      - { series: 'csac_guard_interventions_total{node="min-share"}', values: 0+6000x60 }
      - { series: 'csac_active_slots_total{node="bad"}', values: 0+6000x60 }
      - { series: 'csac_active_slots_total{node="good"}', values: 0+6000x60 }
      - { series: 'csac_active_slots_total{node="min-share"}', values: 0+6000x60 }
      - { series: 'csac_guard_credit{node="bad"}', values: 1.5x60 }
      - { series: 'csac_guard_credit{node="good"}', values: 0.5x60 }
      - { series: 'csac_guard_credit{node="min-share"}', values: 10x60 }
      - { series: 'csac_budget_ratio{node="bad"}', values: 0.01x60 }
      - { series: 'csac_budget_ratio{node="good"}', values: 0.01x60 }
      - { series: 'csac_budget_ratio{node="min-share"}', values: 0.01x60 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacGuardCarryingPolicy", alertstate="firing"})
        eval_time: 60m
        exp_samples: *only_bad

  - name: late and skipped slots
    interval: 1m
    input_series:
      - { series: 'csac_slot_lateness_seconds_bucket{node="bad", le="0.005"}', values: 0+5800x15 }
      - { series: 'csac_slot_lateness_seconds_bucket{node="bad", le="0.01"}', values: 0+6000x15 }
      - { series: 'csac_slot_lateness_seconds_bucket{node="bad", le="+Inf"}', values: 0+6000x15 }
      - { series: 'csac_slot_seconds{node="bad"}', values: 0.01x15 }
      - { series: 'csac_slot_lateness_seconds_bucket{node="good", le="0.005"}', values: 0+5990x15 }
      - { series: 'csac_slot_lateness_seconds_bucket{node="good", le="+Inf"}', values: 0+6000x15 }
      - { series: 'csac_slot_seconds{node="good"}', values: 0.01x15 }
      - { series: 'csac_slots_total{node="good"}', values: 0+6000x15 }
      - { series: 'csac_slots_skipped_total{node="good"}', values: 0+30x15 }
      - { series: 'csac_slots_total{node="stalling"}', values: 0+5900x15 }
      - { series: 'csac_slots_skipped_total{node="stalling"}', values: 0+100x15 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacSlotsLate", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{node="bad"}', value: 1 }
          - { labels: '{node="stalling"}', value: 1 }

  - name: silence
    interval: 1m
    input_series:
      - { series: 'up{job="csac-gateway", node="bad"}', values: 1 1 0x13 }
      - { series: 'up{job="csac-gateway", node="cut-off"}', values: 1 1 }
      - { series: 'up{job="csac-gateway", node="restarted"}', values: 1x13 0 1 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacGatewaySilent", alertstate="firing"})
        eval_time: 14m
        exp_samples:
          - { labels: '{node="bad"}', value: 1 }
          - { labels: '{node="cut-off"}', value: 1 }

  - name: an uplink that stays down
    interval: 1m
    input_series:
      - { series: 'csac_uplink_connected{node="bad"}', values: 0x10 }
      - { series: 'csac_uplink_connected{node="good"}', values: 1x9 0 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacUplinkDown", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: reports that have stopped
    interval: 1m
    input_series:
      - { series: 'csac_link_report_stale{node="bad"}', values: 1x10 }
      - { series: 'csac_link_report_stale{node="good"}', values: 1 0x9 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacLinkReportsStale", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: a site that has gone quiet
    interval: 1m
    input_series:
      - { series: 'csac_receiver_connected{node="bad"}', values: 1x7 0 0 0 }
      - { series: 'csac_receiver_last_seen_timestamp_seconds{node="bad"}', values: 0+60x7 420x2 }
      - { series: 'csac_receiver_last_seen_timestamp_seconds{node="good"}', values: 0+60x9 595 }
      - { series: 'csac_receiver_connected{node="good"}', values: 1x9 0 }
      # Idle, with a long keepalive_s.
      - { series: 'csac_receiver_connected{node="idle"}', values: 1x10 }
      - { series: 'csac_receiver_last_seen_timestamp_seconds{node="idle"}', values: 0x10 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacSiteSilent", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: refusals that go on
    interval: 1m
    input_series:
      - { series: 'csac_receiver_refusals_total{node="bad", reason="revoked"}', values: 0+2x10 }
      - { series: 'csac_receiver_refusals_total{node="good", reason="key"}', values: 0 5x9 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacSiteRefused", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: a consumer that is away
    interval: 1m
    input_series:
      - { series: 'csac_receiver_stalled{node="bad"}', values: 1x10 }
      - { series: 'csac_receiver_stalled{node="good"}', values: 1x7 0 1 1 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacConsumerStalled", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: a disk that fails for good, or between two scrapes
    interval: 1m
    input_series:
      - { series: 'csac_disk_failing{node="bad"}', values: 0 0 1x20 }
      - { series: 'csac_disk_failing{node="brief"}', values: 0x22 }
      - { series: 'csac_disk_failing{node="good"}', values: 0x22 }
      - { series: 'csac_disk_errors_total{node="bad"}', values: 0 0 1x20 }
      - { series: 'csac_disk_errors_total{node="brief"}', values: 0 0 1x20 }
      - { series: 'csac_disk_errors_total{node="good"}', values: 0x22 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacDiskFailing", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{node="bad"}', value: 1 }
          - { labels: '{node="brief"}', value: 1 }
      - expr: count by (node) (ALERTS{alertname="CsacDiskFailing", alertstate="firing"})
        eval_time: 20m
        exp_samples: *only_bad

  - name: a crash is news for an hour
    interval: 1m
    input_series:
      - { series: 'csac_crash_loss_possible{node="bad"}', values: 1x200 }
      - { series: 'csac_crash_loss_possible{node="brief"}', values: 1 1 0x198 }
      - { series: 'csac_crash_loss_possible{node="good"}', values: 0x200 }
      - { series: 'csac_crash_loss_possible{node="again"}', values: 1x200 }
      - { series: 'csac_crash_loss_possible{node="unreachable"}', values: _x100 1x100 }
      - { series: 'csac_slots_total{node="bad"}', values: 0+6000x200 }
      - { series: 'csac_slots_total{node="brief"}', values: 0+6000x200 }
      - { series: 'csac_slots_total{node="good"}', values: 0+6000x200 }
      - { series: 'csac_slots_total{node="again"}', values: 0+6000x99 0+6000x100 }
      - { series: 'csac_slots_total{node="unreachable"}', values: 0+6000x200 }
      - { series: 'csac_slot_seconds{node="bad"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="brief"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="good"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="again"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="unreachable"}', values: 0.01x200 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacCrashLossPossible", alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - { labels: '{node="bad"}', value: 1 }
          - { labels: '{node="brief"}', value: 1 }
          - { labels: '{node="again"}', value: 1 }
      - expr: count by (node) (ALERTS{alertname="CsacCrashLossPossible", alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - { labels: '{node="bad"}', value: 1 }
          - { labels: '{node="again"}', value: 1 }
      - expr: count by (node) (ALERTS{alertname="CsacCrashLossPossible", alertstate="firing"})
        eval_time: 70m
        exp_samples: []
      - expr: count by (node) (ALERTS{alertname="CsacCrashLossPossible", alertstate="firing"})
        eval_time: 110m
        exp_samples:
          - { labels: '{node="again"}', value: 1 }
          - { labels: '{node="unreachable"}', value: 1 }
      - expr: count by (node) (ALERTS{alertname="CsacCrashLossPossible", alertstate="firing"})
        eval_time: 170m
        exp_samples: []

  - name: strays that are left, or soon seen to
    interval: 1m
    input_series:
      - { series: 'csac_stray_packets{node="bad"}', values: 200x120 }
      - { series: 'csac_stray_packets{node="brief"}', values: 200x2 stale }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacStrayPackets", alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (node) (ALERTS{alertname="CsacStrayPackets", alertstate="firing"})
        eval_time: 6m
        exp_samples: *only_bad
      - expr: count by (node) (ALERTS{alertname="CsacStrayPackets", alertstate="firing"})
        eval_time: 2h
        exp_samples: *only_bad

  - name: damage that goes on, that happens once, or that is found at a start
    interval: 1m
    input_series:
      - { series: 'csac_packets_dropped_total{node="bad", reason="damaged"}', values: 0+5x200 }
      - { series: 'csac_packets_dropped_total{node="brief", reason="damaged"}', values: 0 0 1x198 }
      - { series: 'csac_packets_dropped_total{node="start", reason="damaged"}', values: 7x200 }
      - { series: 'csac_packets_dropped_total{node="again", reason="damaged"}', values: 7x200 }
      - { series: 'csac_packets_dropped_total{node="good", reason="damaged"}', values: 0x200 }
      - { series: 'csac_packets_dropped_total{node="good", reason="full"}', values: 0+5x200 }
      - { series: 'csac_slots_total{node="bad"}', values: 0+6000x200 }
      - { series: 'csac_slots_total{node="brief"}', values: 0+6000x200 }
      - { series: 'csac_slots_total{node="start"}', values: 0+6000x200 }
      - { series: 'csac_slots_total{node="again"}', values: 0+6000x99 0+6000x100 }
      - { series: 'csac_slots_total{node="good"}', values: 0+6000x200 }
      - { series: 'csac_slot_seconds{node="bad"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="brief"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="start"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="again"}', values: 0.01x200 }
      - { series: 'csac_slot_seconds{node="good"}', values: 0.01x200 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacPacketsDamaged", alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{node="bad"}', value: 1 }
          - { labels: '{node="brief"}', value: 1 }
          - { labels: '{node="start"}', value: 1 }
          - { labels: '{node="again"}', value: 1 }
      - expr: count by (node) (ALERTS{alertname="CsacPacketsDamaged", alertstate="firing"})
        eval_time: 70m
        exp_samples: *only_bad
      - expr: count by (node) (ALERTS{alertname="CsacPacketsDamaged", alertstate="firing"})
        eval_time: 110m
        exp_samples:
          - { labels: '{node="bad"}', value: 1 }
          - { labels: '{node="again"}', value: 1 }
