# A gateway's own series and the `csac_site_` copies at its receiver go through the same rules.
groups:
  - name: csac-gateway
    rules:
      - record: csac:violations:ratio_rate5m
        expr: >-
          rate({__name__=~"csac_(site_)?violation_slots_total"}[5m])
          / rate({__name__=~"csac_(site_)?active_slots_total"}[5m])
      - record: csac:violations:ratio_rate1h
        expr: >-
          rate({__name__=~"csac_(site_)?violation_slots_total"}[1h])
          / rate({__name__=~"csac_(site_)?active_slots_total"}[1h])
      - record: csac:missed:ratio_rate5m
        expr: >-
          rate({__name__=~"csac_(site_)?packets_missed_total"}[5m])
          / rate({__name__=~"csac_(site_)?packets_received_total"}[5m])
      - record: csac:missed:ratio_rate1h
        expr: >-
          rate({__name__=~"csac_(site_)?packets_missed_total"}[1h])
          / rate({__name__=~"csac_(site_)?packets_received_total"}[1h])
      - record: csac:dropped:rate15m
        expr: |
          sum without (reason) (
            rate(csac_packets_dropped_total[15m]) or rate(csac_uplink_packets_expired_total[15m])
            or rate(csac_site_packets_dropped_total[15m]) or rate(csac_receiver_packets_dropped_total[15m])
          )

      - alert: CsacBudgetBurningFast
        expr: >-
          csac:missed:increase5m
          > 4 * csac:received:increase5m * (csac_max_missed_ratio or csac_site_max_missed_ratio)
          or csac:violations:ratio_rate5m > 4 * (csac_budget_ratio or csac_site_budget_ratio)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.class }} on {{ or $labels.site $labels.node }} is spending its budget over four times too fast"
          runbook: docs/monitoring.md#csacbudgetburningfast

      # The short window lets it clear soon after the cause does.
      - alert: CsacBudgetExceeded
        expr: >-
          (csac:missed:ratio_rate1h > (csac_max_missed_ratio or csac_site_max_missed_ratio)
          and csac:missed:ratio_rate5m > (csac_max_missed_ratio or csac_site_max_missed_ratio))
          or (csac:violations:ratio_rate1h > (csac_budget_ratio or csac_site_budget_ratio)
          and csac:violations:ratio_rate5m > (csac_budget_ratio or csac_site_budget_ratio))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.class }} on {{ or $labels.site $labels.node }} has been over its budget for the past hour"
          runbook: docs/monitoring.md#csacbudgetexceeded

      # A class that is stuck with no new arrivals has no missed fraction to show for it.
      - alert: CsacPacketsOverdue
        expr: csac_oldest_wait_seconds > csac_deadline_seconds and csac_max_missed_ratio
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.class }} on {{ $labels.node }} has packets waiting past their deadline"
          runbook: docs/monitoring.md#csacpacketsoverdue

      - alert: CsacPacketsDropped
        expr: >-
          csac:dropped:rate15m / rate({__name__=~"csac_(site_)?packets_received_total"}[15m]) > 0.01
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.class }} on {{ or $labels.site $labels.node }} is losing over 1% of its packets"
          runbook: docs/monitoring.md#csacpacketsdropped

      - alert: CsacFallbackInUse
        expr: csac_policy_fallback == 1 or csac_site_policy_fallback == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "The policy on {{ or $labels.site $labels.node }} failed, and the fallback rule is serving"
          runbook: docs/monitoring.md#csacfallbackinuse

      # The test of spending leaves out interventions that only enforce min_share.
      - alert: CsacGuardCarryingPolicy
        expr: >-
          rate(csac_guard_interventions_total[30m]) / rate(csac_active_slots_total[30m]) > 0.05
          and (min_over_time(csac_guard_credit[30m]) < 1 + clamp_min(100 * csac_budget_ratio, 0.2)
          or rate(csac_packets_missed_total[30m]) / rate(csac_packets_received_total[30m])
          > csac_max_missed_ratio / 2)
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "The guard, not the policy, is keeping the budget of {{ $labels.class }} on {{ $labels.node }}"
          runbook: docs/monitoring.md#csacguardcarryingpolicy

      - alert: CsacSlotsLate
        expr: >-
          histogram_quantile(0.99, rate(csac_slot_lateness_seconds_bucket[5m])) > csac_slot_seconds / 2
          or rate(csac_slots_skipped_total[5m]) > 0.01 * rate(csac_slots_total[5m])
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The slot loop on {{ $labels.node }} is not keeping time"
          runbook: docs/monitoring.md#csacslotslate

      # Not `up == 0`: a target that discovery has dropped, or that pushes, leaves no `up` at all.
      - alert: CsacGatewaySilent
        expr: >-
          group by (node) (last_over_time(up{job="csac-gateway"}[1d]))
          unless group by (node) (up{job="csac-gateway"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Nothing has been heard from the gateway on {{ $labels.node }}"
          runbook: docs/monitoring.md#csacgatewaysilent

      - alert: CsacUplinkDown
        expr: csac_uplink_connected == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The gateway on {{ $labels.node }} cannot reach its receiver"
          runbook: docs/monitoring.md#csacuplinkdown

      - alert: CsacLinkReportsStale
        expr: csac_link_report_stale == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Nothing is reporting the link's rate on {{ $labels.node }}"
          runbook: docs/monitoring.md#csaclinkreportsstale

      # A refused gateway slows to a try every 20 minutes. A stranger's single visit raises nothing.
      - alert: CsacSiteRefused
        expr: >-
          changes(csac_receiver_refusals_total[50m]) - resets(csac_receiver_refusals_total[50m]) > 1
        labels: { severity: warning }
        annotations:
          summary: "The receiver on {{ $labels.node }} keeps refusing a gateway ({{ $labels.reason }})"
          runbook: docs/monitoring.md#csacsiterefused

      - alert: CsacConsumerStalled
        expr: min_over_time(csac_receiver_stalled[2m]) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "Nothing is taking {{ $labels.class }} from the receiver on {{ $labels.node }}"
          runbook: docs/monitoring.md#csacconsumerstalled

      # The counter shows a failure that came and went between two scrapes.
      - alert: CsacDiskFailing
        expr: >-
          csac_disk_failing == 1 or csac_site_disk_failing == 1
          or increase(csac_disk_errors_total[5m]) > 0
        labels: { severity: critical }
        annotations:
          summary: "The queue of {{ or $labels.class \"a class\" }} on {{ or $labels.site $labels.node }} cannot be written to disk"
          runbook: docs/monitoring.md#csacdiskfailing

      # The gauge stays up for the whole run. It is news for an hour from the start, or from when it
      # was first seen, since the site may have been out of reach.
      - alert: CsacCrashLossPossible
        expr: >-
          csac_crash_loss_possible == 1
          unless (max_over_time(csac_crash_loss_possible[1d] offset 1h) == 1
          and on (node, instance) csac:uptime:seconds > 3600)
        labels: { severity: warning }
        annotations:
          summary: "The gateway on {{ $labels.node }} crashed, and {{ $labels.class }} may have lost packets"
          runbook: docs/monitoring.md#csaccrashlosspossible

      - alert: CsacStrayPackets
        expr: csac_stray_packets > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} holds packets of {{ $labels.class }}, which is no longer a class"
          runbook: docs/monitoring.md#csacstraypackets

      # Damage is often found before a run's first scrape, and then the counter is never seen to rise.
      - alert: CsacPacketsDamaged
        expr: >-
          increase(csac_packets_dropped_total{reason="damaged"}[1h]) > 0
          or (csac_packets_dropped_total{reason="damaged"} > 0
          unless (max_over_time(csac_packets_dropped_total{reason="damaged"}[1d] offset 1h) > 0
          and on (node, instance) csac:uptime:seconds > 3600))
        labels: { severity: critical }
        annotations:
          summary: "Packets of {{ $labels.class }} on {{ $labels.node }} were damaged on disk, and are lost"
          runbook: docs/monitoring.md#csacpacketsdamaged

  # These have to fire within a minute, whatever the server's evaluation_interval.
  - name: csac-gateway-prompt
    interval: 5s
    rules:
      # Not from process_start_time_seconds: a node's calendar may be wrong.
      - record: csac:uptime:seconds
        expr: csac_slots_total * csac_slot_seconds or csac_site_uptime_seconds
      - record: csac:restarted:within5m
        expr: >-
          csac:uptime:seconds < 300
          or csac_site_uptime_seconds < last_over_time(csac_site_uptime_seconds[1h] offset 5m)

      # `increase` alone overlooks whatever came before a series' first sample, before a run's, or
      # in a gap between scrapes. So take all of a new run or series, or else the rise since the
      # last sample before the window; and `increase` only where it is more, as across a restart.
      - record: csac:missed:since5m
        expr: >-
          (0 + {__name__=~"csac_(site_)?packets_missed_total"} and on (node, instance, site) csac:restarted:within5m)
          or {__name__=~"csac_(site_)?packets_missed_total"}
          - last_over_time({__name__=~"csac_(site_)?packets_missed_total"}[1h] offset 5m) >= 0
          or 0 + {__name__=~"csac_(site_)?packets_missed_total"}
      - record: csac:missed:increase5m
        expr: >-
          increase({__name__=~"csac_(site_)?packets_missed_total"}[5m]) > csac:missed:since5m
          or csac:missed:since5m
      - record: csac:received:since5m
        expr: >-
          (0 + {__name__=~"csac_(site_)?packets_received_total"} and on (node, instance, site) csac:restarted:within5m)
          or {__name__=~"csac_(site_)?packets_received_total"}
          - last_over_time({__name__=~"csac_(site_)?packets_received_total"}[1h] offset 5m) >= 0
          or 0 + {__name__=~"csac_(site_)?packets_received_total"}
      - record: csac:received:increase5m
        expr: >-
          increase({__name__=~"csac_(site_)?packets_received_total"}[5m]) > csac:received:since5m
          or csac:received:since5m

      # With no `for`: where packets are few, one miss is over the limit, and has to show.
      - alert: CsacPacketsMissed
        expr: >-
          csac:missed:increase5m
          > csac:received:increase5m * (csac_max_missed_ratio or csac_site_max_missed_ratio)
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.class }} on {{ or $labels.site $labels.node }} has more packets late or lost than max_missed allows"
          runbook: docs/monitoring.md#csacpacketsmissed

      # Only once it is not connected: an idle site speaks every keepalive_s, which is its own.
      # A receiver that has restarted has no time for a site that has yet to return. That site is
      # given two minutes, and counts only if it was known before, so a spare key raises nothing.
      - alert: CsacSiteSilent
        expr: >-
          csac_receiver_connected == 0 and time() - csac_receiver_last_seen_timestamp_seconds > 40
          or (max_over_time(csac_receiver_connected[2m]) == 0 and csac_receiver_connected offset 2m
          and on (node, instance, site) (max_over_time(csac_receiver_connected[1h]) == 1
          or last_over_time(ALERTS{alertname="CsacSiteSilent"}[1h])))
        labels: { severity: critical }
        annotations:
          summary: "The receiver on {{ $labels.node }} no longer hears from {{ $labels.site }}"
          runbook: docs/monitoring.md#csacsitesilent

      - alert: CsacConsumerHung
        expr: csac_consumer_hung == 1
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "The consumer of {{ $labels.class }} on {{ $labels.node }} has stopped acknowledging"
          runbook: docs/monitoring.md#csacconsumerhung

      - alert: CsacBrokerDown
        expr: csac_mqtt_up == 0 or csac_site_broker_down == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The broker {{ if $labels.class }}at the {{ $labels.end }} of {{ $labels.class }} {{ end }}on {{ or $labels.site $labels.node }} is down, or refusing"
          runbook: docs/monitoring.md#csacbrokerdown

      - alert: CsacMqttMessagesDropped
        expr: >-
          increase(csac_mqtt_messages_dropped_total{reason!="stopping"}[15m]) > 0
          or (csac_mqtt_messages_dropped_total{reason!="stopping"} > 0
          unless (max_over_time(csac_mqtt_messages_dropped_total[1h] offset 15m) > 0
          unless on (node, instance) csac_slots_total * csac_slot_seconds < 900))
        labels: { severity: warning }
        annotations:
          summary: "MQTT messages of {{ $labels.class }} on {{ $labels.node }} were dropped as {{ $labels.reason }}"
          runbook: docs/monitoring.md#csacmqttmessagesdropped

      # A consumer that is only slow stalls its class too, but goes on taking packets.
      - alert: CsacReceiverConsumerHung
        expr: >-
          min_over_time(csac_receiver_stalled[30s]) == 1
          and on (node, instance, class) csac_receiver_held_packets > 0
          and on (node, instance, class)
          sum without (site) (idelta(csac_receiver_packets_delivered_total[1m])) == 0
        labels: { severity: critical }
        annotations:
          summary: "The consumer of {{ $labels.class }} at the receiver on {{ $labels.node }} has stopped taking packets"
          runbook: docs/monitoring.md#csacreceiverconsumerhung
