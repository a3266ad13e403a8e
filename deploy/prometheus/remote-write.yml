# For a site behind carrier NAT, which nothing can scrape: run Prometheus on the node, in agent
# mode, and push. Load rules.yml on the central server, where a silent site can be noticed.
global:
  scrape_interval: 15s

scrape_configs:
  - job_name: csac-gateway
    static_configs:
      - targets: ["127.0.0.1:9464"]
        labels: { node: edge-1 }

remote_write:
  - url: https://prometheus.example.com/api/v1/write
    basic_auth:
      username: edge-1
      password_file: /etc/prometheus/remote-write.password
    # This shares the uplink without being scheduled, so keep it to one connection.
    queue_config:
      max_shards: 1
      batch_send_deadline: 15s
