{{- $name := include "waystate.name" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
automountServiceAccountToken: false
{{- range $role, $subjects := .Values.rbac }}
{{- if $subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "waystate.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  {{- if not $.Values.nats.url }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [{{ $.Values.nats.existingSecret | default (printf "%s-nats" $name) }}]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods/portforward]
    resourceNames: [{{ range until (int $.Values.nats.replicas) }}{{ $name }}-nats-{{ . }}, {{ end }}]
    verbs: [get, create]
  {{- end }}
  {{- if eq $role "admins" }}
  - {apiGroups: [apps], resources: [deployments], verbs: [create, delete]}
  - {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}-{{ $role }}
  labels: {{- include "waystate.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}-{{ $role }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- end }}
