# promtool test rules consumers.test.yml
# Apart from rules.test.yml, since promtool evaluates every group at one interval.
rule_files: [rules.yml]
evaluation_interval: 5s

tests:
  - name: a consumer that hangs just after a scrape, or only pauses
    interval: 15s
    input_series:
      - { series: 'csac_consumer_hung{node="bad"}', values: 0 1x40 }
      - { series: 'csac_consumer_hung{node="brief"}', values: 0 1 0x39 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacConsumerHung", alertstate="firing"})
        eval_time: 25s
        exp_samples: []
      - expr: count by (node) (ALERTS{alertname="CsacConsumerHung", alertstate="firing"})
        eval_time: 30s
        exp_samples: &only_bad [{ labels: '{node="bad"}', value: 1 }]
      - expr: count by (node) (ALERTS{alertname="CsacConsumerHung", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad

  - name: the same at a receiver, beside one that is slow and one that is not needed
    interval: 15s
    input_series:
      - { series: 'csac_receiver_stalled{node="bad"}', values: 0 1x40 }
      - { series: 'csac_receiver_stalled{node="brief"}', values: 0 1 0x39 }
      - { series: 'csac_receiver_stalled{node="slow"}', values: 1x41 }
      - { series: 'csac_receiver_stalled{node="idle"}', values: 1x41 }
      - { series: 'csac_receiver_held_packets{node="bad", site="a"}', values: 0 9x40 }
      - { series: 'csac_receiver_held_packets{node="brief", site="a"}', values: 0 9 0x39 }
      - { series: 'csac_receiver_held_packets{node="slow", site="a"}', values: 9x41 }
      - { series: 'csac_receiver_held_packets{node="idle", site="a"}', values: 0x41 }
      - { series: 'csac_receiver_packets_delivered_total{node="bad", site="a"}', values: 0 50x40 }
      - { series: 'csac_receiver_packets_delivered_total{node="brief", site="a"}', values: 0 0 9x39 }
      - { series: 'csac_receiver_packets_delivered_total{node="slow", site="a"}', values: 0+5x41 }
      - { series: 'csac_receiver_packets_delivered_total{node="idle", site="a"}', values: 0x41 }
      - { series: 'csac_receiver_packets_delivered_total{node="slow", site="b"}', values: 0x41 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacReceiverConsumerHung", alertstate="firing"})
        eval_time: 20s
        exp_samples: []
      - expr: count by (node) (ALERTS{alertname="CsacReceiverConsumerHung", alertstate="firing"})
        eval_time: 35s
        exp_samples: *only_bad
      - expr: count by (node) (ALERTS{alertname="CsacReceiverConsumerHung", alertstate="firing"})
        eval_time: 10m
        exp_samples: *only_bad
