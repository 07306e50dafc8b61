{{- include "waystate.workload" (dict "root" . "service" "runner" "path" "runner" "own" .Values.runner) }}
