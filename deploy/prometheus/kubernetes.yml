# For a Prometheus in the cluster. It needs leave to list and watch the pods of `mullzero`.
rule_files: [rules.yml]

scrape_configs:
  - job_name: mullzero
    scrape_interval: 5s
    kubernetes_sd_configs:
      - role: pod
        namespaces:
          names: [mullzero]
        selectors:
          - role: pod
            label: app.kubernetes.io/name=mullzero
    relabel_configs:
      - source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: metrics
        action: keep
      - source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
        target_label: job
      - source_labels: [__meta_kubernetes_pod_name]
        target_label: instance
