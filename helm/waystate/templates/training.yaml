{{- with .Values.training }}
{{- if .enabled }}
{{- include "waystate.workload" (dict "root" $ "service" "coordinator" "path" "training.coordinator" "own" .coordinator) }}
{{- $flags := list (printf "--model=%s" $.Values.model.name) }}
{{- $address := .weights.address | default (and $.Values.volumes.weights "/weights") }}
{{- with $address }}{{ $flags = append $flags (printf "--weights=%s" .) }}{{ end }}
{{- $learner := dict "root" $ "service" "learner" "path" "training.learner" "own" .learner "port" 50051 }}
{{- if gt (int .nodes) 1 }}
{{- $name := printf "%s-learner" (include "waystate.name" $) }}
{{- if not $address }}{{ fail "a learner of several pods needs training.weights.address or volumes.weights" }}{{ end }}
{{- if or (hasKey .learner "replicas") .learner.autoscaling }}
{{- fail "training.nodes is the number of the learner's pods; remove training.learner.replicas and autoscaling" }}
{{- end }}
{{- $flags = concat $flags (list (printf "--nodes=%d" (int .nodes)) (printf "--leader=%s-0.%s:29500" $name $name)) }}
{{- $_ := set $learner "nodes" (int .nodes) }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" $ | nindent 4 }}
spec:
  clusterIP: None # It only gives the pods their names.
  publishNotReadyAddresses: true
  selector:
    {{- include "waystate.selector" $ | nindent 4 }}
    app.kubernetes.io/component: learner
{{- end }}
{{- include "waystate.workload" (set $learner "flags" $flags) }}
{{- end }}
{{- end }}
