# Phases: 1 warm-up, 2 training, 3 draining, 4 final evaluation, 5 done.
groups:
  - name: mullzero
    interval: 5s
    rules:
      # Keeps its value while the parameter server is down.
      - record: mullzero:last_phase
        expr: max(mullzero_phase) or mullzero:last_phase

      - record: mullzero:busy:ratio
        expr: avg by (role) (rate(mullzero_busy_seconds_total[30s]))
      - record: mullzero:starved:ratio
        expr: max(rate(mullzero_starved_seconds_total[30s]))
      - record: mullzero:paced:ratio
        expr: max(rate(mullzero_paced_seconds_total[30s]))

      - record: mullzero:awaited:ratio
        expr: |
          label_replace(
            mullzero:starved:ratio >= mullzero:paced:ratio, "role", "reanalyzer", "", ""
          )
          or on () label_replace(mullzero:paced:ratio, "role", "actor", "", "")

      - record: mullzero:slowest:ratio
        expr: |
          mullzero:busy:ratio{role="learner"} >= 0.75
          or on () mullzero:busy:ratio{role="learner"}
            >= scalar(mullzero:starved:ratio + mullzero:paced:ratio)
          or on () mullzero:busy:ratio{role="replay"} >= 0.75
          or on () mullzero:awaited:ratio

      - record: mullzero:slowest_gpu:ratio
        expr: |
          min by (role) (avg_over_time(mullzero_gpu_busy_ratio[30s]))
          and on (role) mullzero:slowest:ratio

      # The verdict of `mullzero status`: one series, whose role is the one to scale, or else
      # "gpu", "host" or "cores".
      - record: mullzero:bottleneck:ratio
        expr: |
          (
            label_replace(mullzero:slowest_gpu:ratio >= 0.75, "role", "gpu", "", "")
            or on () label_replace(mullzero:slowest_gpu:ratio, "role", "host", "", "")
            or on () label_replace(
              mullzero:slowest:ratio{role=~"actor|reanalyzer"}
              and on (role) max by (role) (avg_over_time(mullzero_idle_cores[30s])) < 0.4,
              "role", "cores", "", ""
            )
            or on () mullzero:slowest:ratio
          )
          and on () (mullzero_phase == 2 or mullzero_phase == 3)

      # A missing pod is no target, so has no `up`. Any other sign of a run must then do.
      - alert: MullZeroServiceDown
        expr: |
          absent(mullzero_build_info{role="actor"}) and on () mullzero_phase <= 2
          or absent(mullzero_build_info{role="replay"}) and on () mullzero_phase <= 3
          or absent(mullzero_build_info{role="learner"}) and on () mullzero_phase <= 3
          or absent(mullzero_build_info{role="reanalyzer"}) and on () mullzero_phase <= 3
          or absent(mullzero_build_info{role="evaluator"}) and on () mullzero_phase <= 4
          or label_replace(absent(mullzero_phase), "role", "param_server", "", "")
            and on () (
              up{job="param_server"} or mullzero_build_info or last_over_time(mullzero_phase[1d])
            )
            unless on () mullzero:last_phase == 5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.role }} is running. Its log says why."

      - alert: MullZeroRunStalled
        expr: |
          max(mullzero_phase) <= 3
          unless on () changes(mullzero_updates[2m]) > 0
          unless on () changes(mullzero_env_steps[2m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No step and no update for minutes. `mullzero status` shows who waits for whom.

      - alert: MullZeroLearnerStarved
        expr: mullzero:starved:ratio > 0.5 and on () mullzero_phase <= 3
        for: 5m
        labels: {severity: info}
        annotations:
          summary: The learner waits for batches most of the time. Add reanalyzers, on idle cores.

      # Compares each worker with its own past, since how far it should lag is up to the config.
      - alert: MullZeroStaleWeights
        expr: |
          mullzero_weights_updates{role=~"actor|reanalyzer"} == mullzero_weights_updates offset 5m
          and on () delta(mullzero_updates[5m]) > 2000
          and on () mullzero_phase == 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.role }} at {{ $labels.instance }} has had no fresh weights for 5 minutes
            of training. Restart it.

      # The lag leaves out store.seconds, so one threshold fits any interval.
      - alert: MullZeroStoreBehind
        expr: max by (role) (mullzero_store_lag_seconds) > 120
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.role }}'s upload to the object store is over 2 minutes late, so a lost
            disk would cost that much more. Its log says why.

      - alert: MullZeroNonFiniteLoss
        expr: max(mullzero_diverged) == 1
        labels: {severity: critical}
        annotations:
          summary: The loss is not finite, and the run has stopped. Lower learner.learning_rate.

      - alert: MullZeroRunFailed
        expr: max(mullzero_failed) == 1 unless max(mullzero_diverged) == 1
        labels: {severity: critical}
        annotations:
          summary: The run has failed. `mullzero status` gives the cause.
