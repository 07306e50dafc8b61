{{- if .Values.console.enabled }}
{{- $name := printf "%s-console" (include "waystate.name" .) }}
{{- if not .Values.console.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
data:
  WAYSTATE_CONSOLE_TOKEN: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "WAYSTATE_CONSOLE_TOKEN" (randAlphaNum 40 | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "waystate.selector" . | nindent 4 }}
    app.kubernetes.io/component: console
  ports:
    - {name: http, port: 8420, targetPort: api}
{{- include "waystate.workload" (dict "root" . "service" "console" "path" "console.server" "own" .Values.console.server "port" 8420) }}
{{- end }}
