{{- with .Values.retention }}
{{- if .days }}
{{- $labels := merge (dict "app.kubernetes.io/component" "retention") (include "waystate.labels" $ | fromYaml) }}
{{- $args := list "prune" (printf "--days=%s" (toJson .days)) }}
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "waystate.name" $ }}-retention
  labels: {{ toJson $labels }}
spec:
  schedule: {{ quote .schedule }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 2
      template:
        metadata:
          labels: {{ toJson $labels }}
        spec:
          {{- include "waystate.command" (dict "root" $ "service" "retention" "args" $args) | nindent 10 }}
{{- end }}
{{- end }}
