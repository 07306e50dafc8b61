{{/* The NetworkPolicy rules for what the gateway, and so an agent, may connect to. */}}
{{- define "waystate.agentEgress" -}}
# Clusters differ in where their DNS is: in a namespace, or on each node.
- ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
{{- with .Values.nats.url }}
{{- /* A policy cannot name a host. */}}
- ports:
    {{- range splitList "," . }}
    - port: {{ regexFind ":[0-9]+$" (trimSuffix "/" .) | trimPrefix ":" | default 4222 }}
    {{- end }}
{{- else }}
- ports: [{port: 4222}]
  to: [{podSelector: {matchLabels: {{ include "waystate.natsSelector" . | fromYaml | toJson }}}}]
{{- end }}
{{- /* Only for a Service of this cluster. Opening a hosted collector's port 443 would open every provider's too. */}}
{{- $collector := regexReplaceAll "^[a-z]+://|/.*" .Values.monitoring.otlpEndpoint "" }}
{{- if regexMatch `^[a-z0-9-]+(\.[a-z0-9-]+(\.svc(\.[a-z0-9.-]*)?)?)?:[0-9]+$` $collector }}
{{- $address := splitList ":" $collector }}
{{- $namespace := index (append (splitList "." (first $address)) .Release.Namespace) 1 }}
- ports: [{port: {{ last $address }}}]
  to: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote $namespace }}}}}]
{{- end }}
{{- range .Values.networkPolicy.agentEgress }}
- {{ toJson . }}
{{- end }}
{{- end }}
