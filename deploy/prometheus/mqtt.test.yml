# promtool test rules mqtt.test.yml
rule_files: [rules.yml]
evaluation_interval: 5s

tests:
  - name: a broker that is down or refusing, beside one that only restarts
    interval: 15s
    input_series:
      - { series: 'csac_mqtt_up{node="bad", class="alarms", end="ingress"}', values: 1 0x40 }
      - { series: 'csac_mqtt_up{node="brief", class="alarms", end="egress"}', values: 1 0 1x39 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacBrokerDown", alertstate="firing"})
        eval_time: 40s
        exp_samples: []
      - expr: count by (node) (ALERTS{alertname="CsacBrokerDown", alertstate="firing"})
        eval_time: 1m
        exp_samples: &only_bad [{ labels: '{node="bad"}', value: 1 }]

  - name: a refused message, beside QoS 0 at a stop
    interval: 15s
    input_series:
      - { series: 'csac_mqtt_messages_dropped_total{node="bad", reason="refused"}', values: 0 1x80 }
      - { series: 'csac_mqtt_messages_dropped_total{node="ok", reason="stopping"}', values: 0 1x80 }
    promql_expr_test:
      - expr: count by (node) (ALERTS{alertname="CsacMqttMessagesDropped", alertstate="firing"})
        eval_time: 1m
        exp_samples: *only_bad
      - expr: count by (node) (ALERTS{alertname="CsacMqttMessagesDropped", alertstate="firing"})
        eval_time: 20m
        exp_samples: []
