{{- define "cellblock.name" -}}
{{- ternary .Release.Name (printf "%s-cellblock" .Release.Name) (contains "cellblock" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end -}}

{{- define "cellblock.selector" -}}
app.kubernetes.io/name: cellblock
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "cellblock.metadata" -}}
name: {{ include "cellblock.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "cellblock.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{/* liveMemoryPercent of the memory limit, which the schema holds to Mi or Gi. */}}
{{- define "cellblock.liveMemory" -}}
{{- with dig "limits" "memory" "" (.Values.resources | default dict) -}}
{{- $mebibytes := mul (regexFind "[0-9]+" .) (ternary 1024 1 (hasSuffix "Gi" .)) -}}
{{- div (mul $mebibytes $.Values.liveMemoryPercent) 100 }}MiB
{{- end -}}
{{- end -}}
