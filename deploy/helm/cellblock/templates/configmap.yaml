apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "cellblock.metadata" . | nindent 2 }}
data:
  cellblock.toml: {{ .Values.config | toJson }}
