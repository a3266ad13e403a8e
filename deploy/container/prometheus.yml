global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [rules.yml]

scrape_configs:
  - job_name: csac-gateway
    static_configs:
      - targets: ["gateway:9464"]
        labels: { node: sample }
