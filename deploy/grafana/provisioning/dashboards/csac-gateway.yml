apiVersion: 1
providers:
  - name: csac-gateway
    type: file
    options:
      path: /etc/csac-gateway/dashboards
