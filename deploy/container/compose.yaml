# A gateway under sample traffic, with Prometheus and Grafana at http://127.0.0.1:3000.
name: csac-gateway

x-edge: &edge
  image: csac-gateway:0.1.0
  build:
    context: ../..
    dockerfile: deploy/container/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # Enough for `receive` too, with 1,000 sites over tcp://.
  ulimits: { nofile: 65536 }
  restart: unless-stopped
  volumes:
    - ./gateway.toml:/etc/csac-gateway/gateway.toml:ro
    - ../../policies/paper.onnx:/etc/csac-gateway/policy.onnx:ro
    - state:/var/lib/csac-gateway

services:
  gateway:
    <<: *edge
    stop_grace_period: 120s # for drain_ms, and then to save what is left
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/readyz')"]
      interval: 10s
      start_period: 30s

  traffic:
    <<: *edge
    image: csac-gateway-traffic:0.1.0
    command: [loadgen, /etc/csac-gateway/gateway.toml, --consume]
    network_mode: service:gateway
    depends_on:
      gateway:
        condition: service_healthy

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../prometheus/rules.yml:/etc/prometheus/rules.yml:ro

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    restart: unless-stopped
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/csac-gateway/dashboards/dashboard.json
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana:/etc/csac-gateway/dashboards:ro # it loads only the .json files

volumes:
  state:
