{{- /* An agent can read all that its pod has, so the pod takes nothing from `defaults` that is meant for waystate's own services. */}}
{{- $allowed := "WAYSTATE_ALLOWED_COMMANDS" }}
{{- $defaults := omit .Values.defaults "packages" "secrets" }}
{{- $_ := set $defaults "env" (omit ($defaults.env | default dict) $allowed "WAYSTATE_TOOL_VARIABLES") }}
{{- range keys $defaults.env }}{{ if regexMatch "_(KEYS?|TOKEN)$" . | and (not (hasPrefix "WAYSTATE_NATS_" .)) }}{{ $_ := unset $defaults.env . }}{{ end }}{{ end }}
{{- $env := dict }}
{{- with .Values.allowed.agents }}
{{- if hasKey $.Values.gateway.env $allowed }}{{ fail (printf "%s in gateway.env would replace allowed.agents; keep one of them" $allowed) }}{{ end }}
{{- $_ := set $env $allowed (join "\n" . | replace "$" "$$") }}
{{- end }}
{{- if and .Values.networkPolicy.enabled (not .Values.networkPolicy.agentEgress) (not (has "--no-index" .Values.gateway.packages)) }}
{{- range .Values.gateway.packages }}
{{- if not (regexMatch "^[-/]" .) }}
{{- fail (printf "pip cannot fetch %s of gateway.packages, because the gateway may reach only NATS. Give it as /data/NAME.whl, build it into gateway.image, or add your index to networkPolicy.agentEgress" .) }}
{{- end }}
{{- end }}
{{- end }}
{{- include "waystate.workload" (dict "root" . "service" "gateway" "path" "gateway" "own" .Values.gateway "defaults" $defaults "env" $env) }}
