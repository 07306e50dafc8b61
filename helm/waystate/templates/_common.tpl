{{/* The start of every name. It leaves room for a suffix within the limit on a StatefulSet's name. */}}
{{- define "waystate.name" -}}
{{- if gt (len .Release.Name) 40 }}{{ fail "the release's name may have at most 40 characters" }}{{ end -}}
{{ .Release.Name }}
{{- end }}

{{/* The command line finds a release's objects by these. */}}
{{- define "waystate.selector" -}}
app.kubernetes.io/name: waystate
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "waystate.labels" -}}
{{ include "waystate.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the root, and a key of `images` or a whole reference. */}}
{{- define "waystate.image" -}}
{{- $root := first . }}{{ $key := last . }}{{ $images := $root.Values.images -}}
{{- if has $key (list "slim" "runner" "torch" "nats" "vllm") -}}
{{ get $images $key | default (printf "%s/waystate-%s:%s" $images.registry $key ($images.tag | default $root.Chart.AppVersion)) }}
{{- else -}}
{{ $key }}
{{- end -}}
{{- end }}

{{- define "waystate.modelUrl" -}}
{{- if eq .Values.model.kind "external" -}}
{{ required "an external model needs model.url" .Values.model.url }}
{{- else -}}
http://{{ include "waystate.name" . }}-model:8000/v1
{{- end -}}
{{- end }}

{{- define "waystate.natsUrl" -}}
{{ .Values.nats.url | default (printf "nats://%s-nats:4222" (include "waystate.name" .)) }}
{{- end }}

{{- define "waystate.natsToken" -}}
name: WAYSTATE_NATS_TOKEN
valueFrom:
  secretKeyRef:
    name: {{ .Values.nats.existingSecret | default (printf "%s-nats" (include "waystate.name" .)) }}
    key: WAYSTATE_NATS_TOKEN
{{- end }}

{{- define "waystate.consoleSecret" -}}
{{ .Values.console.existingSecret | default (printf "%s-console" (include "waystate.name" .)) }}
{{- end }}

{{/* What every pod has. With the next, it meets the `restricted` Pod Security Standard. */}}
{{- define "waystate.pod" -}}
serviceAccountName: {{ include "waystate.name" . }}
automountServiceAccountToken: false
enableServiceLinks: false # They could set variables such as VLLM_PORT.
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- include "waystate.pullSecrets" . }}
{{- end }}

{{- define "waystate.pullSecrets" -}}
{{- with .Values.images.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "waystate.container" -}}
imagePullPolicy: {{ .Values.images.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Takes a workload's settings, and is empty unless they ask for a GPU or a slice of one. */}}
{{- define "waystate.hasGpu" -}}
{{- range $name, $count := dig "limits" dict .resources }}
{{- if and (regexMatch "^nvidia.com/|/gpu$" $name) (int $count) }}yes{{ end }}
{{- end }}
{{- end }}

{{/* A value as text. Helm reads every number as a float, and would print a large one as 1e+06. */}}
{{- define "waystate.text" -}}
{{ kindIs "string" . | ternary . (toJson .) }}
{{- end }}
