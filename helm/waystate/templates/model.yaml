{{- with .Values.model }}
{{- if ne .kind "external" }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "waystate.name" $ }}-model
  labels: {{- include "waystate.labels" $ | nindent 4 }}
spec:
  selector:
    {{- include "waystate.selector" $ | nindent 4 }}
    app.kubernetes.io/component: model
  ports:
    - {name: api, port: 8000, targetPort: api}
{{- $flags := list (printf "--model=%s" (required "model.name is empty" .name)) (printf "--context=%d" (int .context)) }}
{{- include "waystate.workload" (dict "root" $ "service" "model" "path" (printf "model.%s" .kind) "own" (get . .kind) "port" 8000 "flags" $flags) }}
{{- end }}
{{- end }}
