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
  {{- include "waystate.command" (dict "root" . "service" "test" "args" (prepend .Values.test.args "run")) | nindent 2 }}
