{{- if not .Values.nats.url }}
{{- $name := printf "%s-nats" (include "waystate.name" .) }}
{{- if not .Values.nats.existingSecret }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
data:
  WAYSTATE_NATS_TOKEN: {{ lookup "v1" "Secret" .Release.Namespace $name | dig "data" "WAYSTATE_NATS_TOKEN" (randAlphaNum 40 | b64enc) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
data:
  nats.conf: |
    {{- include "waystate.natsConfig" . | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  selector: {{- include "waystate.natsSelector" . | nindent 4 }}
  ports:
    - {name: client, port: 4222, appProtocol: tcp}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-peers
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true # None is ready until it has found the others.
  selector: {{- include "waystate.natsSelector" . | nindent 4 }}
  ports:
    - {name: peers, port: 6222, appProtocol: tcp}
    - {name: monitor, port: 8222, appProtocol: http}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ .Values.nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "waystate.natsSelector" . | nindent 6 }}
  template:
    metadata:
      # Without the version, so that upgrading waystate does not restart NATS.
      labels: {{- include "waystate.natsSelector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "waystate.natsConfig" . | sha256sum }}
    spec:
      {{- mergeOverwrite (include "waystate.natsPod" . | fromYaml) .Values.nats.pod | toYaml | nindent 6 }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- if kindIs "string" .Values.nats.storage.className }}
        storageClassName: {{ .Values.nats.storage.className | quote }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.nats.storage.size | quote }}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "waystate.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "waystate.natsSelector" . | nindent 6 }}
{{- end }}
