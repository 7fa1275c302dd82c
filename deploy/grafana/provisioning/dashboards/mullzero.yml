apiVersion: 1
providers:
  - name: MullZero
    type: file
    options:
      path: /etc/grafana/dashboards
