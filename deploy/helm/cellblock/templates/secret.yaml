{{- if not (or .Values.redis .Values.existingSecret) }}
{{- fail "set redis, or an existingSecret that has CELLBLOCK_REDIS" }}
{{- end }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (include "cellblock.name" .) | dig "data" "CELLBLOCK_TOKEN" "" | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "cellblock.metadata" . | nindent 2 }}
data:
  CELLBLOCK_TOKEN: {{ coalesce .Values.token $kept (randAlphaNum 40) | b64enc | quote }}
  CELLBLOCK_REDIS: {{ .Values.redis | b64enc | quote }}
