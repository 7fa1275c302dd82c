global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  # Static, so that it shows as down when it is. A stopped container just leaves the DNS.
  - job_name: param_server
    static_configs:
      - targets: ["param_server:8000"]

  # Compose gives a service's name one A record for each replica.
  - job_name: workers
    dns_sd_configs:
      - names: [replay, learner, reanalyzer, actor, evaluator, agent]
        type: A
        port: 8000
        refresh_interval: 5s
    relabel_configs:
      - source_labels: [__meta_dns_name]
        target_label: job
    # When a name fails to resolve, Prometheus keeps its last address, which another container may
    # take. That one must not count twice. Series with no role are only ever joined to one with.
    metric_relabel_configs:
      - source_labels: [role, job]
        regex: ;.*|replay;replay|learner;learner|reanalyzer;reanalyzer|actor;actor|evaluator;evaluator|agent;agent
        action: keep
