# Finds the DaemonSet's pods, and labels each with its node.
rule_files: [rules.yml]

scrape_configs:
  - job_name: csac-gateway
    scrape_interval: 15s
    kubernetes_sd_configs:
      - role: pod
    relabel_configs:
      - source_labels:
          - __meta_kubernetes_pod_label_app_kubernetes_io_name
          - __meta_kubernetes_pod_container_port_name
        regex: csac-gateway;metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_node_name]
        target_label: node
