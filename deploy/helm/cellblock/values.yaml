image:
  # Required. Build it from deploy/container/Containerfile.
  repository: ""
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: s3://BUCKET[/PREFIX][?endpoint=URL&region=REGION]
s3: ""
# A redis://, rediss:// or redis+sentinel:// URL. Required, unless existingSecret has it.
redis: ""
# The operator's token. Default: generated at the first install, and kept by upgrades.
token: ""
# A Secret of yours, each key of which becomes a variable: AWS_ACCESS_KEY_ID and
# AWS_SECRET_ACCESS_KEY, say. It may have CELLBLOCK_REDIS and CELLBLOCK_TOKEN, which then win.
existingSecret: ""

# The config file's text (docs/reference/configuration.md). Leave listen, base_url and TLS out of it.
config: ""
baseURL: ""
# More of the container's env, volumeMounts and the pod's volumes.
env: []
volumeMounts: []
volumes: []

# Without autoscaling.
replicas: 3
autoscaling:
  enabled: false
  minReplicas: 3
  maxReplicas: 20
  # Shares of the requests.
  cpuPercent: 70
  memoryPercent: 60
disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Sandboxes are inside the pod, so these are for all its sessions. A CPU limit would slow restores.
resources:
  requests: {cpu: 2, memory: 16Gi, ephemeral-storage: 20Gi}
  limits: {memory: 16Gi}
# The share of the memory limit past which idle sessions sleep early. A pod sees only its machine's free memory.
liveMemoryPercent: 75
# The volume for images, snapshots and sandboxes' files. It must be on a disk.
dataVolume:
  emptyDir: {}
# A ReadWriteMany PersistentVolumeClaim for named workspaces. Without it there are none.
workspaceClaim: ""

# The first pod builds the default image, unless the bucket has it.
startupSeconds: 1200
terminationGracePeriodSeconds: 660

# docs/guides/deploy.md says what each is for.
securityContext:
  runAsUser: 0
  runAsGroup: 0
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETFCAP, SETGID, SETPCAP, SETUID, SYS_ADMIN, SYS_CHROOT]
  seccompProfile: {type: Unconfined}
  appArmorProfile: {type: Unconfined}
  seLinuxOptions: {type: spc_t}

serviceAccount:
  # For a role that reaches the bucket, such as eks.amazonaws.com/role-arn.
  annotations: {}

service:
  type: ClusterIP
  port: 8890
  annotations: {}
# Whether pods' first addresses are IPv6.
ipv6: false

networkPolicy:
  enabled: true
  # Who may call the API, Prometheus included. Default: this namespace's pods.
  from:
    - podSelector: {}
  # Where pods may connect, besides DNS and each other.
  egress:
    # Redis, Sentinel, and an S3 server of your own. Add `to` to narrow it.
    - ports: [{port: 6379}, {port: 26379}, {port: 8333}, {port: 9000}]
    # A cloud's S3, Debian's archive, and the hosts that sessions are allowed.
    - ports: [{port: 80}, {port: 443}]
      to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
# A snapshot restores only on a CPU with all the features of the one that took it, so pick one type of machine.
nodeSelector: {}
tolerations: []
affinity: {}
