{{/* The spec of a pod that runs one `waystate` command. It takes the root, a `service` to call it, and `args`. */}}
{{- define "waystate.command" -}}
{{- $defaults := .root.Values.defaults }}
{{- $workload := dict "root" .root "service" .service "settings" (merge (dict "image" "slim") (omit $defaults "packages")) }}
{{- mergeOverwrite (include "waystate.pod" .root | fromYaml) (omit $defaults.pod "containers" "volumes") | toYaml }}
restartPolicy: Never
containers:
  - name: {{ .service }}
    image: {{ include "waystate.image" (list .root "slim") | quote }}
    args: {{ toJson .args }}
    resources: {{ toJson $defaults.resources }}
    {{- include "waystate.container" .root | nindent 4 }}
    {{- include "waystate.surroundings" $workload | nindent 4 }}
volumes:
  {{- include "waystate.volumes" $workload | nindent 2 }}
{{- end }}
