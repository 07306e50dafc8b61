{{/* Whoever may make a pod in a namespace can read its Secrets, so this is never the release's. */}}
{{- define "waystate.sandboxNamespace" -}}
{{- $name := .Values.sandboxes.namespace | default (printf "%s-%s-sandboxes" .Release.Namespace (include "waystate.name" .)) }}
{{- if eq $name .Release.Namespace }}{{ fail "sandboxes.namespace must not be the release's own, whose Secrets a pod could be given" }}{{ end }}
{{- if gt (len $name) 63 }}{{ fail (printf "%s is too long for a namespace; make one, and set sandboxes.namespace" $name) }}{{ end -}}
{{ $name }}
{{- end }}

{{- define "waystate.runnersAccount" -}}
{{ dig "pod" "serviceAccountName" (printf "%s-runner" (include "waystate.name" .)) .Values.runner }}
{{- end }}

{{- define "waystate.sandboxSelector" -}}
{{ include "waystate.selector" . }}
app.kubernetes.io/component: sandbox
{{- end }}

{{/* With the next, it meets the `baseline` Pod Security Standard. Most tasks' images run as root. */}}
{{- define "waystate.sandboxPod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
hostname: sandbox
terminationGracePeriodSeconds: 1
securityContext:
  seccompProfile: {type: RuntimeDefault}
{{- with .Values.sandboxes.runtimeClassName }}
runtimeClassName: {{ quote . }}
{{- end }}
{{- include "waystate.pullSecrets" . }}
{{- end }}

{{- define "waystate.sandboxContainer" -}}
imagePullPolicy: {{ .Values.images.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  capabilities: {drop: [NET_RAW, MKNOD]}
{{- end }}

{{/* What the runner makes each pod from: `Plan` in waystate/environments/sandbox/pods/jobs.py. */}}
{{- define "waystate.sandboxPlan" -}}
{{- $own := .Values.sandboxes -}}
{{- $guard := include "waystate.container" . | fromYaml -}}
{{- $rights := $own.unplug | ternary (dict "runAsUser" 0 "capabilities" (dict "add" (list "NET_ADMIN"))) (dict "runAsUser" 10001) -}}
{{- $share := dict "cpu" "10m" "memory" "64Mi" "ephemeral-storage" "1Mi" -}}
{{- $_ := mergeOverwrite $guard (dict "image" (include "waystate.image" (list . "slim")) "securityContext" $rights) -}}
{{- $_ := set $guard "resources" (dict "requests" $share "limits" (omit $share "cpu")) -}}
namespace: {{ include "waystate.sandboxNamespace" . | quote }}
labels: {{ include "waystate.sandboxSelector" . | fromYaml | toJson }}
pod: {{ mergeOverwrite (include "waystate.sandboxPod" . | fromYaml) $own.pod | toJson }}
container: {{ mergeOverwrite (include "waystate.sandboxContainer" . | fromYaml) $own.container | toJson }}
guard: {{ toJson $guard }}
unplug: {{ $own.unplug }}
image: {{ include "waystate.image" (list . $own.image) | quote }}
built_image: {{ quote $own.builtImage }}
nats: {{ include "waystate.natsUrl" . | splitList "," | toJson }}
runners_port: 9100
{{- end }}
