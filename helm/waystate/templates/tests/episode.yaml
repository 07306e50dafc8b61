{{- $workload := dict "root" . "service" "test" "settings" (merge (dict "image" "slim") .Values.defaults) }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "waystate.name" . }}-test
  labels:
    {{- include "waystate.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  {{- mergeOverwrite (include "waystate.pod" . | fromYaml) (omit .Values.defaults.pod "containers" "volumes") | toYaml | nindent 2 }}
  restartPolicy: Never
  containers:
    - name: episode
      image: {{ include "waystate.image" (list . "slim") | quote }}
      args: {{ prepend .Values.test.args "run" | toJson }}
      resources: {{ toJson .Values.defaults.resources }}
      {{- include "waystate.container" . | nindent 6 }}
      {{- include "waystate.surroundings" $workload | nindent 6 }}
  volumes:
    {{- include "waystate.volumes" $workload | nindent 4 }}
