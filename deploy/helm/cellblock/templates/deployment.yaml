{{- $name := include "cellblock.name" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "cellblock.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  # A new pod is ready before an old one moves its sessions.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  progressDeadlineSeconds: {{ add .Values.startupSeconds 600 }}
  selector:
    matchLabels:
      {{- include "cellblock.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "cellblock.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        checksum/settings: {{ list .Values.config .Values.redis .Values.token | toJson | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ $name }}
      # A Service's variables would start with CELLBLOCK_, as settings do.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      nodeSelector: {{ merge (dict) .Values.nodeSelector (dict "kubernetes.io/os" "linux") | toJson }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "cellblock.selector" . | nindent 14 }}
      containers:
        - name: cellblock
          image: "{{ required "set image.repository" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          ports:
            - {name: http, containerPort: 8890}
            - {name: cluster, containerPort: 8891}
          envFrom:
            - secretRef: {name: {{ $name }}}
            {{- with .Values.existingSecret }}
            {{- if eq . $name }}{{ fail (printf "existingSecret can't be named %s, as the chart's own Secret is" $name) }}{{ end }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: CELLBLOCK_CLUSTER_LISTEN, value: ":8891"}
            - {name: CELLBLOCK_CLUSTER_ADVERTISE, value: "{{ ternary "[$(POD_IP)]" "$(POD_IP)" .Values.ipv6 }}:8891"}
            - {name: CELLBLOCK_S3, value: {{ required "set s3" .Values.s3 | quote }}}
            - {name: CELLBLOCK_CONFIG, value: /etc/cellblock/cellblock.toml}
            - {name: CELLBLOCK_BASE_URL, value: "{{ .Values.baseURL }}/"}
            - {name: CELLBLOCK_URL, value: "http://127.0.0.1:8890{{ .Values.baseURL }}"}
            {{- with include "cellblock.liveMemory" . }}
            - {name: CELLBLOCK_LIVE_MEMORY, value: {{ . }}}
            {{- end }}
            {{- if .Values.workspaceClaim }}
            - {name: CELLBLOCK_WORKSPACE_DIR, value: /srv/workspaces}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          startupProbe:
            httpGet: {path: {{ .Values.baseURL }}/healthz, port: http}
            periodSeconds: 5
            failureThreshold: {{ div .Values.startupSeconds 5 }}
          readinessProbe:
            httpGet: {path: {{ .Values.baseURL }}/readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 2
          # A restart ends every sandbox in the pod, so a busy one gets two minutes.
          livenessProbe:
            httpGet: {path: {{ .Values.baseURL }}/healthz, port: http}
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # The drained pod relays until the Service has forgotten it. If the drain fails, SIGTERM tries again.
            preStop:
              exec: {command: [sh, -c, "cellblock drain; sleep 5"]}
          resources: {{ toJson .Values.resources }}
          securityContext: {{ toJson .Values.securityContext }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: data, mountPath: /var/lib/cellblock}
            - {name: config, mountPath: /etc/cellblock, readOnly: true}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
            - {name: scratch, mountPath: /var/tmp, subPath: var-tmp}
            {{- if .Values.workspaceClaim }}
            - {name: workspaces, mountPath: /srv/workspaces}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- /* Helm merges the default emptyDir into a user's choice of another kind. */}}
        {{- $data := omit .Values.dataVolume "emptyDir" | default .Values.dataVolume }}
        - {{ merge (dict "name" "data") $data | toJson }}
        - {name: config, configMap: {name: {{ $name }}}}
        - {name: scratch, emptyDir: {}}
        {{- with .Values.workspaceClaim }}
        - {name: workspaces, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
