# promtool test rules rules.test.yml
rule_files: [rules.yml]
evaluation_interval: 5s

tests:
  - name: a healthy run is quiet, though a reanalyzer leaves
    interval: 10s
    input_series:
      - {series: 'up{job="param_server"}', values: 1x60}
      - {series: mullzero_phase, values: 2x60}
      - {series: mullzero_failed, values: 0x60}
      - {series: mullzero_diverged, values: 0x60}
      - {series: mullzero_updates, values: 0+100x60}
      - {series: mullzero_starved_seconds_total, values: 0+4x60}
      - {series: 'mullzero_store_lag_seconds{role="learner"}', values: 20x60}
      - {series: 'mullzero_weights_updates{role="actor"}', values: 0+100x60}
      - {series: 'mullzero_weights_updates{role="evaluator"}', values: 0x60}
      - {series: 'mullzero_build_info{role="actor"}', values: 1x60}
      - {series: 'mullzero_build_info{role="replay"}', values: 1x60}
      - {series: 'mullzero_build_info{role="learner"}', values: 1x60}
      - {series: 'mullzero_build_info{role="evaluator"}', values: 1x60}
      - {series: 'mullzero_build_info{role="reanalyzer", instance="a"}', values: 1x60}
      - {series: 'mullzero_build_info{role="reanalyzer", instance="b"}', values: 1x6 stale}
    promql_expr_test:
      - &quiet {expr: ALERTS, eval_time: 10m, exp_samples: []}

  - name: a finished run is quiet, even when the parameter server stops
    interval: 10s
    input_series:
      - {series: 'up{job="param_server"}', values: 1x60 0x60}
      - {series: mullzero_phase, values: 5x60 stale}
      - {series: mullzero_updates, values: 0+100x60}
      - {series: mullzero_starved_seconds_total, values: 0+10x60}
      - {series: 'mullzero_weights_updates{role="actor"}', values: 0x60}
    promql_expr_test:
      - *quiet
      - {<<: *quiet, eval_time: 20m}

  - name: a service is missed only while the run needs it
    interval: 10s
    input_series:
      - {series: mullzero_phase, values: 3x12 4x12}
      - {series: 'mullzero_build_info{role="replay"}', values: 1x24}
      - {series: 'mullzero_build_info{role="learner"}', values: 1x24}
      - {series: 'mullzero_build_info{role="evaluator"}', values: 1x24}
    alert_rule_test:
      - {alertname: MullZeroServiceDown, eval_time: 30s}
      - alertname: MullZeroServiceDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, role: reanalyzer}
            exp_annotations: {summary: No reanalyzer is running. Its log says why.}
      - {alertname: MullZeroServiceDown, eval_time: 4m}

  - name: the parameter server is down
    interval: 10s
    input_series:
      - {series: 'up{job="param_server"}', values: 1x6 0x12}
      - {series: mullzero_phase, values: 2x6 stale}
    alert_rule_test:
      - &no_param_server
        alertname: MullZeroServiceDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, role: param_server}
            exp_annotations: {summary: No param_server is running. Its log says why.}

  - name: the parameter server's pod is gone
    interval: 10s
    input_series:
      - {series: 'up{job="param_server"}', values: 1x6 stale}
      - {series: mullzero_phase, values: 2x6 stale}
    alert_rule_test: [*no_param_server]

  - name: workers wait for a parameter server whose pod never came
    interval: 10s
    input_series:
      - {series: 'mullzero_build_info{role="actor"}', values: 1x18}
    alert_rule_test: [*no_param_server]

  - name: where there is no run, nothing is missed
    interval: 10s
    input_series:
      - {series: 'up{job="another"}', values: 1x60}
    promql_expr_test: [*quiet]

  - name: a run has stalled when neither steps nor updates rise
    interval: 10s
    input_series:
      - {series: mullzero_phase, values: 2x120}
      - {series: mullzero_env_steps, values: 0+1x40 40x80}
      - {series: mullzero_updates, values: 0x40 0+1x40 40x40}
    alert_rule_test:
      - {alertname: MullZeroRunStalled, eval_time: 6m}
      - {alertname: MullZeroRunStalled, eval_time: 13m}
      - alertname: MullZeroRunStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No step and no update for minutes. `mullzero status` shows who waits for whom.

  - name: the learner starves
    interval: 10s
    input_series:
      - {series: mullzero_phase, values: 2x40}
      - {series: mullzero_starved_seconds_total, values: 0+8x40}
    alert_rule_test:
      - {alertname: MullZeroLearnerStarved, eval_time: 4m}
      - alertname: MullZeroLearnerStarved
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: The learner waits for batches most of the time. Add reanalyzers, on idle cores.

  - name: one actor's weights are stale
    interval: 10s
    input_series:
      - {series: mullzero_phase, values: 2x50}
      - {series: mullzero_updates, values: 0+100x50}
      - {series: 'mullzero_weights_updates{role="actor", instance="a"}', values: 0+100x50}
      - {series: 'mullzero_weights_updates{role="actor", instance="b"}', values: 20x50}
    alert_rule_test:
      - alertname: MullZeroStaleWeights
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, role: actor, instance: b}
            exp_annotations:
              summary: The actor at b has had no fresh weights for 5 minutes of training. Restart it.

  - name: weights are not stale if the learner is merely slow
    interval: 10s
    input_series:
      - {series: mullzero_phase, values: 2x50}
      - {series: mullzero_updates, values: 0+1x50}
      - {series: 'mullzero_weights_updates{role="reanalyzer"}', values: 0x50}
    alert_rule_test:
      - {alertname: MullZeroStaleWeights, eval_time: 7m}

  - name: a store is behind after two minutes, until it has caught up
    interval: 10s
    input_series:
      - {series: 'mullzero_store_lag_seconds{role="replay"}', values: 0+10x18 0x6}
      - {series: 'mullzero_store_lag_seconds{role="learner"}', values: 0x25}
    alert_rule_test:
      - {alertname: MullZeroStoreBehind, eval_time: 2m}
      - alertname: MullZeroStoreBehind
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, role: replay}
            exp_annotations:
              summary: >-
                The replay's upload to the object store is over 2 minutes late, so a lost
                disk would cost that much more. Its log says why.
      - {alertname: MullZeroStoreBehind, eval_time: 4m}

  - name: a failure raises one alert, which names a loss that is not finite
    interval: 1m
    input_series:
      - {series: mullzero_failed, values: 1 1}
      - {series: mullzero_diverged, values: 1 0}
    alert_rule_test:
      - {alertname: MullZeroRunFailed, eval_time: 0m}
      - alertname: MullZeroNonFiniteLoss
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The loss is not finite, and the run has stopped. Lower learner.learning_rate.
      - {alertname: MullZeroNonFiniteLoss, eval_time: 1m}
      - alertname: MullZeroRunFailed
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: The run has failed. `mullzero status` gives the cause.}
