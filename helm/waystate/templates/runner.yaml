{{- $env := dict }}
{{- with .Values.allowed.urls }}{{ $_ := set $env "WAYSTATE_ALLOWED_URLS" (join "," .) }}{{ end }}
{{- with .Values.allowed.commands }}{{ $_ := set $env "WAYSTATE_ALLOWED_COMMANDS" (join "\n" . | replace "$" "$$") }}{{ end }}
{{- range $name, $_ := $env }}
{{- if or (hasKey $.Values.runner.env $name) (hasKey $.Values.defaults.env $name) }}{{ fail (printf "%s in `env` would replace the list in `allowed`; keep one of them" $name) }}{{ end }}
{{- end }}
{{- if or .Values.nats.storage.limit (not .Values.nats.url) }}
{{- $_ := set $env "WAYSTATE_STORE_LIMIT" (include "waystate.storeLimit" .) }}
{{- end }}
{{- /* Even if they are off, so that no other kind is tried in the runner's own pod. */}}
{{- $_ := set $env "WAYSTATE_SANDBOX" "kubernetes" }}
{{- $own := deepCopy .Values.runner }}
{{- if .Values.sandboxes.enabled }}
{{- $_ := set $env "WAYSTATE_SANDBOX_PODS" (include "waystate.sandboxPlan" . | fromYaml | toJson | replace "$" "$$") }}
{{- $account := dict "serviceAccountName" (include "waystate.runnersAccount" .) "automountServiceAccountToken" true }}
{{- $own = mergeOverwrite $own (dict "pod" $account) }}
{{- end }}
{{- include "waystate.workload" (dict "root" . "service" "runner" "path" "runner" "own" $own "env" $env) }}
