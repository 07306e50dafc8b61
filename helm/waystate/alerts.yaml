# This is a Prometheus rule file as it stands. The chart narrows each selector to its own namespace.
groups:
  - name: waystate
    rules:
      - alert: WaystateServiceMissing
        expr: max by (namespace, component, variant) (waystate_expected_replicas{namespace=~".*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.component }} ({{ $labels.variant }}) is expected, and does not answer on the bus."
          action: Find its pods in `waystate status`, and read their logs; if it is gone for good, run `waystate forget`.

      # For those that the bus does not know by name, and for when no service is left to report the others.
      # A service that the others no longer list has been forgotten on purpose.
      - alert: WaystateServiceGone
        expr: |
          max by (namespace, component) (max_over_time(waystate_ready{namespace=~".*"}[6h])) == 1
          unless on (namespace, component) waystate_ready{namespace=~".*"} == 1
          unless on (namespace, component) waystate_expected_replicas{namespace=~".*"}
          unless on (namespace, component) (
            max_over_time(waystate_ready{namespace=~".*", component!~"model|console"}[6h])
            and on (namespace) waystate_expected_replicas{namespace=~".*"}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.component }} is ready."
          action: Find its pods in `waystate status`, and read their logs; if you removed it on purpose, silence this for the six hours that it lasts.

      - alert: WaystateBusUnreachable
        expr: min by (namespace) (waystate_nats_connected{namespace=~".*"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A service has lost NATS.
          action: Check the NATS pods and their volumes; services hold their work for an hour.

      - alert: WaystateModelServerDown
        expr: sum by (namespace) (waystate_model_calls_waiting{namespace=~".*", cause="outage"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A model server does not answer, and runs are waiting for it.
          action: Start the server that `waystate status` names; a run stops once a call has waited for model.patience.

      - alert: WaystateModelServerSilent
        expr: sum by (namespace) (waystate_model_calls_waiting{namespace=~".*", cause="silence"}) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: A model server has taken calls and sends nothing back, so it may have hung.
          action: Look at the server that `waystate status` names; if its model is only slow, raise model.timeout.

      # Calls wait in bursts under a rate limit, so one scrape may well find none.
      - alert: WaystateModelRateLimited
        expr: sum by (namespace) (max_over_time(waystate_model_calls_waiting{namespace=~".*", cause="rate_limit"}[3m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A model server has been limiting the rate of calls for a quarter of an hour.
          action: Lower the concurrency of the runs that `waystate status` names, or ask the provider for a higher limit.

      - alert: WaystateStoreFilling
        expr: |
          max by (namespace) (waystate_store_bytes{namespace=~".*"})
          / max by (namespace) (waystate_store_limit_bytes{namespace=~".*"} > 0) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: NATS holds over 80% of what it may store, and no episode starts beyond 90%.
          action: Run `waystate prune --days N`, set retention.days, or grow the volume and raise nats.storage.limit.

      # A gateway and its episode end each other's calls in the ordinary course of things, as at a horizon.
      - alert: WaystateOperatorErrors
        expr: |
          sum by (namespace, operator, variant) (
            rate(waystate_operator_calls_total{namespace=~".*", operator!~"gateway|episode", status!~"OK|CANCELLED|RESOURCE_EXHAUSTED"}[5m]))
          / sum by (namespace, operator, variant) (rate(waystate_operator_calls_total{namespace=~".*"}[5m])) > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of calls to the {{ $labels.operator }} ({{ $labels.variant }}) fail."
          action: Check the model server; if the variant is new, run `waystate route rollback`.

      - alert: WaystateOperatorOverloaded
        expr: |
          sum by (namespace, operator, variant) (
            rate(waystate_operator_calls_total{namespace=~".*", operator!="gateway", status="RESOURCE_EXHAUSTED"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.operator }} ({{ $labels.variant }}) is turning calls away."
          action: Add replicas with `waystate scale`, or model servers if model calls have become slow.

      # One refusal only sends the agent to another gateway. While all are full, it is refused several times a second.
      - alert: WaystateGatewaysFull
        expr: |
          sum by (namespace) (
            rate(waystate_operator_calls_total{namespace=~".*", operator="gateway", status="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (namespace) (rate(waystate_operator_calls_total{namespace=~".*", operator="gateway"}[5m])) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Agents are waiting for room on a gateway, and their episodes hold runners' slots meanwhile.
          action: Run `waystate scale gateway N`, or lower the runs' concurrency.

      - alert: WaystateOwnAgentsFailing
        expr: |
          sum by (namespace) (rate(
            waystate_episodes_total{namespace=~".*", stop_reason=~"agent_failure|agent_timeout|no_model_call"}[15m]))
          / sum by (namespace) (rate(waystate_episodes_total{namespace=~".*", agent="custom"}[15m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: In over 10% of their episodes, your own agents crash, hang or make no call to the run's model.
          action: Read their error output in `waystate show RUN`; check the gateway's memory, and networkPolicy.agentEgress for what their tools need.

      - alert: WaystateVariantFallingBack
        expr: sum by (namespace, operator, variant) (rate(waystate_operator_fallbacks_total{namespace=~".*"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The stable {{ $labels.operator }} is answering for {{ $labels.variant }}."
          action: Repair that variant, or end its canary with `waystate route clear`.

      - alert: WaystateEpisodesUnscored
        expr: |
          sum by (namespace) (
            rate(waystate_episodes_total{namespace=~".*", success="unscored", stop_reason!~"cancelled|no_model_call"}[15m]))
          / sum by (namespace) (rate(waystate_episodes_total{namespace=~".*"}[15m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 2% of episodes are cut short by something other than the agent.
          action: Read their stop reasons and details in `waystate show RUN`.

      - alert: WaystateBacklog
        expr: max by (namespace) (waystate_queue_waiting{namespace=~".*", queue="queue"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Episodes have been waiting for a runner for half an hour.
          action: Run `waystate scale runner N` if the model has room; if not, lower the runs' concurrency.

      - alert: WaystateTrainingStalled
        expr: |
          max by (namespace) (waystate_queue_waiting{namespace=~".*", queue="feed"}) > 0
          unless sum by (namespace) (increase(waystate_learner_updates_total{namespace=~".*"}[30m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A batch is waiting, and no learner has made a version for half an hour.
          action: See whether the learner is paused or short of memory.

      - alert: WaystateParityDrifting
        expr: |
          max by (namespace) (waystate_training_figure{namespace=~".*", figure="parity"}) > 0.1
          and sum by (namespace) (increase(waystate_learner_updates_total{namespace=~".*"}[30m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A model server's log-probabilities are drifting from the learner's; by default training stops at 0.15.
          action: Give the server and the learner the same model revision and precision.
