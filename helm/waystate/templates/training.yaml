{{- with .Values.training }}
{{- if .enabled }}
{{- include "waystate.workload" (dict "root" $ "service" "coordinator" "path" "training.coordinator" "own" .coordinator) }}
{{- $flags := list (printf "--model=%s" $.Values.model.name) }}
{{- include "waystate.workload" (dict "root" $ "service" "learner" "path" "training.learner" "own" .learner "port" 50051 "flags" $flags) }}
{{- end }}
{{- end }}
