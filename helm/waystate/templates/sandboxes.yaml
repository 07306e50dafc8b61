{{- if .Values.sandboxes.enabled }}
{{- $name := printf "%s-sandboxes" (include "waystate.name" .) }}
{{- $namespace := include "waystate.sandboxNamespace" . }}
{{- $labels := include "waystate.labels" . | fromYaml }}
{{- $metadata := dict "name" $name "namespace" $namespace "labels" $labels }}
{{- if not .Values.sandboxes.namespace }}
apiVersion: v1
kind: Namespace
metadata:
  name: {{ $namespace }}
  labels:
    {{- include "waystate.labels" . | nindent 4 }}
    pod-security.kubernetes.io/enforce: {{ .Values.sandboxes.unplug | ternary "privileged" "baseline" }}
{{- end }}
{{- if not (dig "pod" "serviceAccountName" "" .Values.runner) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "waystate.runnersAccount" . }}
  labels: {{ toJson $labels }}
automountServiceAccountToken: false
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $metadata }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, patch, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/attach, pods/exec], verbs: [get, create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "waystate.runnersAccount" . | quote }}, namespace: {{ quote .Release.Namespace }}}
---
# Whatever networkPolicy.enabled says. Commands come through the kubelet, so they need no way in.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ toJson $metadata }}
spec:
  podSelector:
    matchLabels: {{- include "waystate.sandboxSelector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ merge (dict "name" (printf "%s-network" $name)) $metadata | toJson }}
spec:
  podSelector:
    matchLabels:
      {{- include "waystate.sandboxSelector" . | nindent 6 }}
      waystate/network: "true"
  policyTypes: [Egress]
  egress: {{ toJson .Values.sandboxes.egress }}
{{- end }}
