{{- range $operator, $variants := .Values.operators }}
{{- range $variant, $own := $variants }}
{{- $flags := list (printf "--variant=%s" $variant) (printf "--base-url=%s" (include "waystate.modelUrl" $)) }}
{{- with $.Values.model.name }}{{ $flags = append $flags (printf "--model=%s" .) }}{{ end }}
{{- range $key, $value := $own.set }}
{{- $flags = append $flags (printf "--set=%s=%s" $key (include "waystate.text" $value | replace "$" "$$")) }}
{{- end }}
{{- $path := printf "operators.%s.%s" $operator $variant }}
{{- include "waystate.workload" (dict "root" $ "service" $operator "variant" $variant "path" $path "own" $own "port" 50051 "flags" $flags) }}
{{- end }}
{{- end }}
