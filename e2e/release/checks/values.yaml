# Values that reach the parts of the chart that the defaults don't.
image: {repository: example.com/cellblock, tag: next, pullSecrets: [{name: registry}]}
s3: s3://cells/one?endpoint=http://seaweedfs:8333&region=us-east-1
existingSecret: storage
token: "a: \"token\""
baseURL: /kernels
config: |
  [profiles.default]
  memory = "1GiB"
env: [{name: CELLBLOCK_LOG_LEVEL, value: debug}]
volumes: [{name: census, persistentVolumeClaim: {claimName: census}}]
volumeMounts: [{name: census, mountPath: /srv/census, readOnly: true}]
autoscaling: {enabled: true, maxReplicas: 40}
disruptionBudget: {maxUnavailable: 10%}
resources: {requests: {memory: 1000Mi}, limits: {memory: 1000Mi}}
dataVolume:
  ephemeral:
    volumeClaimTemplate:
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 100Gi}}}
workspaceClaim: workspaces
serviceAccount: {annotations: {eks.amazonaws.com/role-arn: "arn:aws:iam::000000000000:role/cellblock"}}
service: {type: NodePort, port: 80}
ipv6: true
networkPolicy: {from: []}
podAnnotations: {note: "yes"}
podLabels: {team: data}
priorityClassName: system-cluster-critical
nodeSelector: {pool: sandboxes}
tolerations: [{key: sandboxes, operator: Exists}]
