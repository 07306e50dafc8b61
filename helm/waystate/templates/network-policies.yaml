{{- if .Values.networkPolicy.enabled }}
{{- $ours := dict "podSelector" (dict "matchLabels" (include "waystate.selector" . | fromYaml)) }}
{{- $notGateway := dict "key" "app.kubernetes.io/component" "operator" "NotIn" "values" (list "gateway") }}
{{- $trusted := dict "podSelector" (merge (dict "matchExpressions" (list $notGateway)) $ours.podSelector) }}
{{- $nats := dict "podSelector" (dict "matchLabels" (include "waystate.natsSelector" . | fromYaml)) }}
# Whatever this does not list is refused, the gRPC ports included: calls come over NATS.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "waystate.name" . }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  podSelector: {{ toJson $trusted.podSelector }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 4222}]
      from: {{ prepend .Values.networkPolicy.clients $ours | toJson }}
    - ports: [{port: 8000}]
      from: {{ prepend .Values.networkPolicy.clients $trusted | toJson }}
    - ports: [{port: 6222}]
      from: [{{ toJson $nats }}]
    {{- with .Values.networkPolicy.viewers }}
    - ports: [{port: 8420}]
      from: {{ toJson . }}
    {{- end }}
    {{- with and (dig "autoscaling" "keda" false .Values.runner) .Values.networkPolicy.autoscalers }}
    - ports: [{port: 8222}]
      from: {{ toJson . }}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: 9100}]
      from: {{ toJson . }}
    {{- end }}
{{- if and .Values.training.enabled (gt (int .Values.training.nodes) 1) }}
{{- $learners := dict "matchLabels" (merge (dict "app.kubernetes.io/component" "learner") (include "waystate.selector" . | fromYaml)) }}
---
# The learner's ranks trust whoever reaches them, on ports that torch chooses. So only they may.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "waystate.name" . }}-learner
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  podSelector: {{ toJson $learners }}
  policyTypes: [Ingress]
  ingress:
    - from: [{podSelector: {{ toJson $learners }}}]
{{- end }}
---
# An agent's call to a model counts only if it goes through the gateway, so there is no other way to one.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "waystate.name" . }}-gateway
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "waystate.selector" . | nindent 6 }}
      app.kubernetes.io/component: gateway
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.scrapers }}
  ingress:
    - ports: [{port: 9100}]
      from: {{ toJson . }}
  {{- end }}
  egress:
    {{- include "waystate.agentEgress" . | nindent 4 }}
{{- end }}
