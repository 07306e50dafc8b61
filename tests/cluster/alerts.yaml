# For `promtool test rules`. Each alert fires in the namespace "bad", and stays quiet in "good".
rule_files: [../../helm/waystate/alerts.yaml]
tests:
  - name: a service is gone
    interval: 1m
    input_series:
      - {series: 'waystate_ready{namespace="bad", component="runner", pod="a"}', values: 1x5 stale}
      - {series: 'waystate_ready{namespace="good", component="runner", pod="a"}', values: 1x5 stale}
      - {series: 'waystate_ready{namespace="good", component="runner", pod="b"}', values: 0x5 1x10}
    promql_expr_test:
      - expr: &firing count by (alertname, namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="WaystateServiceGone", namespace="bad"}', value: 1}]

  - name: a service that was forgotten is not gone, and the model is though the others report
    interval: 1m
    input_series:
      - {series: 'waystate_ready{namespace="good", component="judge", pod="a"}', values: 1x5 stale}
      - {series: 'waystate_expected_replicas{namespace="good", component="judge"}', values: 1x5 stale}
      - {series: 'waystate_expected_replicas{namespace="good", component="runner"}', values: 1x15}
      - {series: 'waystate_ready{namespace="bad", component="model", pod="a"}', values: 1x5 stale}
      - {series: 'waystate_expected_replicas{namespace="bad", component="runner"}', values: 1x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="WaystateServiceGone", namespace="bad"}', value: 1}]

  - name: a routed variant is missing while another is ready, or a service has been for a day
    interval: 10m
    input_series:
      - {series: 'waystate_expected_replicas{namespace="bad", component="validator", variant="nli"}', values: 1 0x150}
      - {series: 'waystate_expected_replicas{namespace="bad", component="validator", variant="default"}', values: 1x151}
      - {series: 'waystate_expected_replicas{namespace="good", component="judge", pod="cut off"}', values: 0x151}
      - {series: 'waystate_expected_replicas{namespace="good", component="judge", pod="b"}', values: 1x151}
    promql_expr_test:
      - expr: *firing
        eval_time: 24h3m
        exp_samples: [{labels: '{alertname="WaystateServiceMissing", namespace="bad"}', value: 1}]

  - name: the store fills, where its limit is known
    interval: 1m
    input_series:
      - {series: 'waystate_store_bytes{namespace="bad"}', values: 75+1x15}
      - {series: 'waystate_store_limit_bytes{namespace="bad"}', values: 100x15}
      - {series: 'waystate_store_bytes{namespace="good"}', values: 75+1x15}
      - {series: 'waystate_store_limit_bytes{namespace="good"}', values: 0x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="WaystateStoreFilling", namespace="bad"}', value: 1}]

  - name: the bus is away for longer than a restart
    interval: 1m
    input_series:
      - {series: 'waystate_nats_connected{namespace="bad"}', values: 1x5 0x5}
      - {series: 'waystate_nats_connected{namespace="good"}', values: 1x9 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="WaystateBusUnreachable", namespace="bad"}', value: 1}]

  - name: a model server is away for longer than a restart, and not only catching up
    interval: 1m
    input_series:
      - {series: 'waystate_model_calls_waiting{namespace="bad", cause="outage"}', values: 0x5 8x5}
      - {series: 'waystate_model_calls_waiting{namespace="good", cause="outage"}', values: 0x5 8 0x4}
      - {series: 'waystate_model_calls_waiting{namespace="good", cause="recovery"}', values: 0x6 8x4}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="WaystateModelServerDown", namespace="bad"}', value: 1}]

  - name: a model server is silent, for longer than a slow reply takes
    interval: 1m
    input_series:
      - {series: 'waystate_model_calls_waiting{namespace="bad", cause="silence"}', values: 0x5 8x5}
      - {series: 'waystate_model_calls_waiting{namespace="good", cause="silence"}', values: 0x8 1 1}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="WaystateModelServerSilent", namespace="bad"}', value: 1}]

  - name: a rate limit lasts, though not every scrape sees it
    interval: 1m
    input_series:
      - {series: 'waystate_model_calls_waiting{namespace="bad", cause="rate_limit"}', values: 4 0 4 0 4 0 4 0 4 0 4 0 4 0 4 0 4 0}
      - {series: 'waystate_model_calls_waiting{namespace="good", cause="rate_limit"}', values: 4x5 0x9 4x2}
    promql_expr_test:
      - expr: *firing
        eval_time: 17m
        exp_samples: [{labels: '{alertname="WaystateModelRateLimited", namespace="bad"}', value: 1}]

  - name: calls fail
    interval: 1m
    input_series:
      - {series: 'waystate_operator_calls_total{namespace="bad", status="OK"}', values: 0+90x20}
      - {series: 'waystate_operator_calls_total{namespace="bad", status="INTERNAL"}', values: 0+10x20}
      - {series: 'waystate_operator_calls_total{namespace="good", status="OK"}', values: 0+80x20}
      - {series: 'waystate_operator_calls_total{namespace="good", status="CANCELLED"}', values: 0+19x20}
      - {series: 'waystate_operator_calls_total{namespace="good", status="INTERNAL"}', values: 0+1x20}
      - {series: 'waystate_operator_calls_total{namespace="good", operator="gateway", status="INTERNAL"}', values: 0+9x20}
      - {series: 'waystate_operator_calls_total{namespace="good", operator="episode", status="INTERNAL"}', values: 0+9x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WaystateOperatorErrors", namespace="bad"}', value: 1}]

  - name: calls are turned away, for longer than a burst
    interval: 1m
    input_series:
      - {series: 'waystate_operator_calls_total{namespace="bad", status="RESOURCE_EXHAUSTED"}', values: 0+5x20}
      - {series: 'waystate_operator_calls_total{namespace="good", status="RESOURCE_EXHAUSTED"}', values: 0x17 50x2}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WaystateOperatorOverloaded", namespace="bad"}', value: 1}]

  - name: every gateway is full, and not just the first that is asked
    interval: 1m
    input_series:
      - {series: 'waystate_operator_calls_total{namespace="bad", operator="gateway", status="OK"}', values: 0+8x20}
      - {series: 'waystate_operator_calls_total{namespace="bad", operator="gateway", status="RESOURCE_EXHAUSTED"}', values: 0+160x20}
      - {series: 'waystate_operator_calls_total{namespace="good", operator="gateway", status="CANCELLED"}', values: 0+8x20}
      - {series: 'waystate_operator_calls_total{namespace="good", operator="gateway", status="RESOURCE_EXHAUSTED"}', values: 0+16x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WaystateGatewaysFull", namespace="bad"}', value: 1}]

  - name: own agents break, among many episodes of ours, and do not merely lose
    interval: 1m
    input_series:
      - {series: 'waystate_episodes_total{namespace="bad", agent="react", stop_reason="horizon"}', values: 0+100x20}
      - {series: 'waystate_episodes_total{namespace="bad", agent="custom", stop_reason="environment_done"}', values: 0+85x20}
      - {series: 'waystate_episodes_total{namespace="bad", agent="custom", stop_reason="agent_failure"}', values: 0+4x20}
      - {series: 'waystate_episodes_total{namespace="bad", agent="custom", stop_reason="agent_timeout"}', values: 0+4x20}
      - {series: 'waystate_episodes_total{namespace="bad", agent="custom", stop_reason="no_model_call", success="unscored"}', values: 0+5x20}
      - {series: 'waystate_episodes_total{namespace="good", agent="custom", stop_reason="horizon"}', values: 0+95x20}
      - {series: 'waystate_episodes_total{namespace="good", agent="custom", stop_reason="agent_failure"}', values: 0+5x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WaystateOwnAgentsFailing", namespace="bad"}', value: 1}]

  - name: a canary keeps falling back
    interval: 1m
    input_series:
      - {series: 'waystate_operator_fallbacks_total{namespace="bad"}', values: 0+5x20}
      - {series: 'waystate_operator_fallbacks_total{namespace="good"}', values: 0x5 9x15}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WaystateVariantFallingBack", namespace="bad"}', value: 1}]

  - name: episodes are cut short, and not by their user
    interval: 1m
    input_series:
      - {series: 'waystate_episodes_total{namespace="bad", success="false"}', values: 0+95x20}
      - {series: 'waystate_episodes_total{namespace="bad", success="unscored", stop_reason="interrupted"}', values: 0+5x20}
      - {series: 'waystate_episodes_total{namespace="good", success="false"}', values: 0+50x20}
      - {series: 'waystate_episodes_total{namespace="good", success="unscored", stop_reason="cancelled"}', values: 0+50x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples: [{labels: '{alertname="WaystateEpisodesUnscored", namespace="bad"}', value: 1}]

  - name: the queue never empties
    interval: 1m
    input_series:
      - {series: 'waystate_queue_waiting{namespace="bad", queue="queue"}', values: 7x40}
      - {series: 'waystate_queue_waiting{namespace="good", queue="queue"}', values: 7x19 0 7x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="WaystateBacklog", namespace="bad"}', value: 1}]

  - name: a batch waits, and no version comes
    interval: 1m
    input_series:
      - {series: 'waystate_queue_waiting{namespace="bad", queue="feed"}', values: 1x40}
      - {series: 'waystate_learner_updates_total{namespace="bad"}', values: 3x40}
      - {series: 'waystate_queue_waiting{namespace="good", queue="feed"}', values: 1x40}
      - {series: 'waystate_learner_updates_total{namespace="good"}', values: 0+1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples: [{labels: '{alertname="WaystateTrainingStalled", namespace="bad"}', value: 1}]

  - name: parity drifts
    interval: 1m
    input_series:
      - {series: 'waystate_training_figure{namespace="bad", figure="parity"}', values: 0.12x10}
      - {series: 'waystate_learner_updates_total{namespace="bad"}', values: 0+1x10}
      - {series: 'waystate_training_figure{namespace="good", figure="parity"}', values: 0.02x10}
      - {series: 'waystate_training_figure{namespace="good", figure="score"}', values: 0.5x10}
      - {series: 'waystate_learner_updates_total{namespace="good"}', values: 0+1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="WaystateParityDrifting", namespace="bad"}', value: 1}]
