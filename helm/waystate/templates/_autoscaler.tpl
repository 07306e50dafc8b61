{{/* Takes a workload, as _workload.tpl describes it, with its `name` and `labels`. */}}
{{- define "waystate.autoscaler" -}}
{{- $scaling := .settings.autoscaling }}{{ $min := $scaling.min | default 1 }}
{{- if gt (int $min) (int $scaling.max) }}{{ fail (printf "%s.autoscaling has a min above its max" .path) }}{{ end }}
---
metadata:
  name: {{ .name }}
  labels: {{ toJson .labels }}
{{- if $scaling.keda }}
{{- if ne .service "runner" }}{{ fail (printf "%s has no queue to scale by; set keda only in runner.autoscaling" .path) }}{{ end }}
{{- $nats := .root.Values.nats }}
{{- /* KEDA finds each node of a cluster by putting its pod's name before this host. */}}
{{- $monitor := printf "%s-nats-peers.%s.svc:8222" (include "waystate.name" .root) .root.Release.Namespace }}
{{- if $nats.url }}{{ $monitor = required "with an external NATS, KEDA needs nats.monitor" $nats.monitor }}{{ end }}
{{- $slots := regexFindAll "--concurrency[= ][0-9]+" (join " " .settings.args) -1 | last | default "256" | regexFind "[0-9]+" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
spec:
  scaleTargetRef: {name: {{ .name }}}
  minReplicaCount: {{ $min }}
  maxReplicaCount: {{ $scaling.max }}
  advanced:
    # Running episodes count too, or busy runners would be scaled down as soon as nothing waits.
    scalingModifiers: {formula: running + waiting, target: {{ quote $slots }}, metricType: AverageValue}
  triggers:
    {{- range list (list "running" "WAYSTATE_QUEUE" "workers") (list "waiting" "WAYSTATE_BACKLOG" "waiting") }}
    - name: {{ index . 0 }}
      type: nats-jetstream
      metadata:
        natsServerMonitoringEndpoint: {{ quote $monitor }}
        account: {{ quote $nats.account }}
        stream: {{ index . 1 }}
        consumer: {{ index . 2 }}
        lagThreshold: {{ quote $slots }}
    {{- end }}
{{- else }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ .name }}}
  minReplicas: {{ $min }}
  maxReplicas: {{ $scaling.max }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ $scaling.cpu | default 70 }}}
{{- end }}
{{- end }}
