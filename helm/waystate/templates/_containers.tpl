{{/* Each takes a workload, as _workload.tpl describes it. */}}

{{/* Empty unless a container gets /data. It has the tasks' answers, so in an agent's pod only pip does. */}}
{{- define "waystate.readsData" -}}
{{- if and .root.Values.volumes.data (or (ne .service "gateway") .installs) }}yes{{ end }}
{{- end }}

{{/* Empty unless a container writes or reads the versions of a training run. vLLM itself gets them from its courier. */}}
{{- define "waystate.hasWeights" -}}
{{- $isVllm := and (eq .service "model") (eq .root.Values.model.kind "vllm") -}}
{{- if and (has .service (list "learner" "model" "courier")) (not $isVllm) }}yes{{ end }}
{{- end }}

{{/* The variables and mounts of any container that runs our code or a model. */}}
{{- define "waystate.surroundings" -}}
{{- $values := .root.Values -}}
{{- $external := and $values.nats.url $values.nats.existingSecret -}}
env:
  - {name: WAYSTATE_SERVER, value: {{ include "waystate.natsUrl" .root | quote }}}
  {{- if not $values.nats.url }}
  - {{ include "waystate.natsToken" .root | indent 4 | trim }}
  {{- end }}
  {{- if eq .service "console" }}
  - name: WAYSTATE_CONSOLE_TOKEN
    valueFrom:
      secretKeyRef: {name: {{ include "waystate.consoleSecret" .root | quote }}, key: WAYSTATE_CONSOLE_TOKEN}
  {{- end }}
  {{- if .nodes }}
  - name: NODE
    valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
  {{- end }}
  {{- $env := dict "HOME" "/tmp" "USER" "waystate" "WAYSTATE_HOME" "/tmp/waystate" "HF_HOME" "/cache" }}
  {{- with $values.monitoring.otlpEndpoint }}{{ $_ := set $env "OTEL_EXPORTER_OTLP_ENDPOINT" . }}{{ end }}
  {{- if include "waystate.hasGpu" .settings }}{{ $_ := set $env "WAYSTATE_REQUIRE_GPU" "1" }}{{ end }}
  {{- range $name, $value := mergeOverwrite $env (.env | default dict) .settings.env }}
  - {name: {{ $name | quote }}, value: {{ include "waystate.text" $value | quote }}}
  {{- end }}
envFrom:
  {{- if $external }}
  - secretRef: {name: {{ $values.nats.existingSecret | quote }}}
  {{- end }}
  {{- /* The shared key is kept from an operator that has its own server, which would be sent it. */}}
  {{- $own := .settings.model | default dict }}
  {{- $shares := not (or $own.url (has .service (list "runner" "gateway" "console" "coordinator" "test" "retention"))) }}
  {{- range prepend (.settings.secrets | default list) ($own.existingSecret | default (and $shares $values.model.existingSecret)) | compact }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
  {{- with and (include "waystate.hasWeights" .) $values.training.weights.existingSecret }}
  - secretRef: {name: {{ quote . }}}
  {{- end }}
volumeMounts:
  - {name: scratch, mountPath: /tmp}
  - {name: cache, mountPath: /cache}
  - {name: memory, mountPath: /dev/shm}
  {{- if .settings.packages }}
  - {name: packages, mountPath: /packages}
  {{- end }}
  {{- if include "waystate.readsData" . }}
  - {name: data, mountPath: /data, readOnly: true}
  {{- end }}
  {{- if and (include "waystate.hasWeights" .) $values.volumes.weights }}
  - {name: weights, mountPath: /weights, readOnly: {{ ne .service "learner" }}}
  {{- end }}
  {{- if $external }}
  - {name: nats, mountPath: /etc/waystate/nats, readOnly: true}
  {{- end }}
{{- end }}

{{- define "waystate.volumes" -}}
{{- $values := .root.Values }}{{ $empty := dict "emptyDir" dict -}}
{{- $loadsModels := not (or (has .settings.image (list "slim" "runner")) (eq .service "gateway")) -}}
- {{ merge (dict "name" "scratch") (and (eq .service "learner") $values.volumes.checkpoints | default $empty) | toJson }}
- {{ merge (dict "name" "cache") (and $loadsModels $values.volumes.modelCache | default $empty) | toJson }}
- {name: memory, emptyDir: {medium: Memory}} # NCCL needs more than a container's usual 64 MB.
{{- if .settings.packages }}
- {name: packages, emptyDir: {}}
{{- end }}
{{- if include "waystate.readsData" (dict "root" .root "service" .service "installs" .settings.packages) }}
- {{ merge (dict "name" "data") $values.volumes.data | toJson }}
{{- end }}
{{- if and (has .service (list "learner" "model")) $values.volumes.weights }}
- {{ merge (dict "name" "weights") $values.volumes.weights | toJson }}
{{- end }}
{{- if and $values.nats.url $values.nats.existingSecret }}
- {name: nats, secret: {secretName: {{ $values.nats.existingSecret | quote }}}}
{{- end }}
{{- end }}

{{/* Our images look in /packages. What the image has stays as it is, so a conflict is pip's error and not a later one. */}}
{{- define "waystate.installer" -}}
name: packages
image: {{ include "waystate.image" (list .root .settings.image) | quote }}
command:
  - sh
  - -c
  - export PIP_DISABLE_PIP_VERSION_CHECK=1 && pip list --format=freeze >/tmp/installed && exec pip install --no-cache-dir --prefix=/packages --constraint=/tmp/installed "$@"
  - pip
args: {{ toJson .settings.packages }}
resources: {{ toJson .settings.resources }}
{{ include "waystate.container" .root }}
{{ include "waystate.surroundings" (set (omit . "installs") "installs" true) }}
{{- end }}

{{- define "waystate.service" -}}
name: {{ .service }}
image: {{ include "waystate.image" (list .root .settings.image) | quote }}
args:
  - serve
  - {{ .service }}
  - --host=0.0.0.0
  - --metrics-port=9100
  - --wait=600
  - --drain={{ .settings.drain }}
  {{- with .port }}
  - --port={{ . }}
  {{- end }}
  {{- if .nodes }}
  - --node=$(NODE)
  {{- end }}
  {{- if include "waystate.readsData" . }}
  - --data-root=/data
  {{- end }}
  {{- range concat (.flags | default list) .settings.args }}
  - {{ . | quote }}
  {{- end }}
ports:
  - {name: metrics, containerPort: 9100}
  {{- with .port }}
  - {name: api, containerPort: {{ . }}}
  {{- end }}
startupProbe: # Long enough to download a model.
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 900
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 5
livenessProbe: # Fails if the event loop is stuck.
  httpGet: {path: /livez, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 15
  failureThreshold: 6
resources: {{ toJson .settings.resources }}
{{ include "waystate.container" .root }}
{{ include "waystate.surroundings" . }}
{{- end }}
