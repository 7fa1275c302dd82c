apiVersion: 1
datasources:
  - name: Prometheus
    uid: mullzero
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      timeInterval: 5s  # the scrape interval, from which $__rate_interval follows
