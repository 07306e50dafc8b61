{{- range $operator, $variants := .Values.operators }}
{{- range $variant, $own := $variants }}
{{- $model := $own.model | default dict }}{{ $set := dict }}
{{- $flags := list (printf "--variant=%s" $variant) (printf "--base-url=%s" ($model.url | default (include "waystate.modelUrl" $))) }}
{{- with $model.name | default (and (not $model.url) $.Values.model.name) }}{{ $flags = append $flags (printf "--model=%s" .) }}{{ end }}
{{- /* Those flags only fill in what a spec leaves unset. An operator's own model also replaces the one that a spec names. */}}
{{- with $model.name }}{{ $_ := set $set (printf "%s.model.name" $operator) (toJson .) }}{{ end }}
{{- with $model.url }}{{ $_ := set $set (printf "%s.model.base_url" $operator) . }}{{ end }}
{{- range $key, $value := mergeOverwrite $set ($own.set | default dict) }}
{{- $flags = append $flags (printf "--set=%s=%s" $key (include "waystate.text" $value | replace "$" "$$")) }}
{{- end }}
{{- $path := printf "operators.%s.%s" $operator $variant }}
{{- include "waystate.workload" (dict "root" $ "service" $operator "variant" $variant "path" $path "own" $own "port" 50051 "flags" $flags) }}
{{- end }}
{{- end }}
