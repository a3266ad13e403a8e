# Scrapes a gateway on the same host. The rules and the dashboard need the job's name and `node`.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: csac-gateway
    static_configs:
      - targets: ["127.0.0.1:9464"]
        labels: { node: edge-1 }
      # At the far end of an uplink, scrape `csac-gateway receive` in the same job, which
      # covers every site that it serves:
      # - targets: ["127.0.0.1:9465"]
      #   labels: { node: hub }
