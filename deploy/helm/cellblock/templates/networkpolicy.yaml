{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "cellblock.metadata" . | nindent 2 }}
spec:
  podSelector: &nodes
    matchLabels:
      {{- include "cellblock.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 8891}]
      from: [{podSelector: *nodes}]
    {{- /* A rule with an empty list would admit everyone. */}}
    {{- with .Values.networkPolicy.from }}
    - ports: [{port: 8890}]
      from: {{ toJson . }}
    {{- end }}
  egress:
    - ports: [{port: 8891}]
      to: [{podSelector: *nodes}]
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- range .Values.networkPolicy.egress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
