apiVersion: 1
providers:
  - name: oddwatch
    type: file
    options:
      path: /etc/grafana/dashboards
