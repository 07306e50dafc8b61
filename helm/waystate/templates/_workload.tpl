{{/*
A Deployment, with its disruption budget and autoscaler. It takes:
  root     the chart's context
  service  as for `waystate serve`
  variant  optional
  path     where its values are, for messages
  own      those values
  defaults optional: in place of the value `defaults`
  port     optional: for gRPC or HTTP
  flags    optional: for `waystate serve`
  env      optional: variables, which its own values may replace
  nodes    optional: it is then a StatefulSet of that many pods, each of which is told its number
*/}}
{{- define "waystate.workload" -}}
{{- $root := .root }}{{ $variant := .variant | default "default" -}}
{{- $settings := mergeOverwrite (deepCopy (.defaults | default $root.Values.defaults)) (deepCopy .own) -}}
{{- if and (eq .service "model") (eq $root.Values.model.kind "vllm") }}{{ $_ := unset $settings "packages" }}{{ end -}}
{{- $workload := merge (dict "settings" $settings) (omit . "root") }}{{ $_ := set $workload "root" $root -}}
{{- $name := printf "%s-%s" (include "waystate.name" $root) .service -}}
{{- if ne $variant "default" }}{{ $name = printf "%s-%s" $name $variant }}{{ end -}}
{{- $selector := merge (include "waystate.selector" $root | fromYaml) (dict
  "app.kubernetes.io/component" .service "waystate/variant" $variant "app.kubernetes.io/managed-by" "Helm") -}}
{{- $labels := merge (include "waystate.labels" $root | fromYaml) $selector -}}
{{- if .nodes }}{{ $settings = omit $settings "replicas" "autoscaling" }}{{ end -}}
{{- $fixed := and (hasKey $settings "replicas") (not $settings.autoscaling) }}
---
apiVersion: apps/v1
kind: {{ if .nodes }}StatefulSet{{ else }}Deployment{{ end }}
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
  {{- if or $fixed $settings.autoscaling }}
  annotations:
    waystate/scaled-by: {{ .path }}.{{ $fixed | ternary "replicas" "autoscaling" }}
  {{- end }}
spec:
  {{- if $fixed }}
  replicas: {{ $settings.replicas }}
  {{- end }}
  {{- if .nodes }}
  replicas: {{ .nodes }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  {{- else }}
  {{- if include "waystate.hasGpu" $settings }}
  strategy: # There may be no spare GPU for a new pod to start on.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- end }}
  progressDeadlineSeconds: 1800
  {{- end }}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      {{- if $root.Values.monitoring.annotations }}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9100"}
      {{- end }}
    spec:
      {{- mergeOverwrite (include "waystate.workloadPod" $workload | fromYaml) $settings.pod | toYaml | nindent 6 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- if $settings.autoscaling }}
{{- include "waystate.autoscaler" (dict "root" $root "service" .service "path" .path "settings" $settings "name" $name "labels" $labels) }}
{{- end }}
{{- end }}

{{- define "waystate.workloadPod" -}}
{{- $isVllm := and (eq .service "model") (eq .root.Values.model.kind "vllm") -}}
{{ include "waystate.pod" .root }}
terminationGracePeriodSeconds: {{ add .settings.drain 10 }}
{{- if .settings.packages }}
initContainers:
  - {{ include "waystate.installer" . | fromYaml | toJson }}
{{- else if and $isVllm (include "waystate.vllmTemplate" .) }}
initContainers:
  - {{ include "waystate.vllmTemplate" . | fromYaml | toJson }}
{{- end }}
containers:
  - {{ mergeOverwrite (include ($isVllm | ternary "waystate.vllm" "waystate.service") . | fromYaml) .settings.container | toJson }}
  {{- if $isVllm }}
  {{- /* It shares /tmp with vLLM, and puts each adapter there. */}}
  {{- $courier := dict "root" .root "service" "courier" "settings" (omit .root.Values.defaults "packages") "flags" (list "--base-url=http://127.0.0.1:8000/v1") }}
  - {{ include "waystate.service" $courier | fromYaml | toJson }}
  {{- end }}
volumes:
  {{- include "waystate.volumes" . | nindent 2 }}
{{- end }}
