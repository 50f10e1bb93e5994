# Three nodes with Redis and SeaweedFS on one machine. See docs/guides/deploy.md.
name: cellblock

x-bucket-keys: &bucket-keys
  AWS_ACCESS_KEY_ID: cellblock
  AWS_SECRET_ACCESS_KEY: ${STORAGE_PASSWORD:?set it in deploy/.env}

x-node: &node
  build: {context: .., dockerfile: deploy/container/Containerfile}
  environment:
    <<: *bucket-keys
    CELLBLOCK_TOKEN: ${CELLBLOCK_TOKEN:?set it in deploy/.env}
    CELLBLOCK_CLUSTER_LISTEN: ":8891"
    CELLBLOCK_REDIS: redis://:${STORAGE_PASSWORD}@redis:6379
    CELLBLOCK_S3: s3://cellblock?endpoint=http://seaweedfs:8333&region=us-east-1
    CELLBLOCK_WORKSPACE_DIR: /srv/workspaces
  cap_drop: [ALL]
  cap_add: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETFCAP, SETGID, SETPCAP, SETUID, SYS_ADMIN, SYS_CHROOT]
  security_opt: [no-new-privileges, seccomp=unconfined, apparmor=unconfined, label=disable]
  pids_limit: -1
  stop_grace_period: 11m
  restart: unless-stopped
  healthcheck:
    test: [CMD, cellblock, ls, -q]
    interval: 10s
    start_period: 20m # the first node builds the default image
  depends_on: &storage
    redis: {condition: service_healthy}
    seaweedfs: {condition: service_healthy}

services:
  node1:
    <<: *node
    command: [serve, --cluster-advertise, "node1:8891"]
    ports: ["127.0.0.1:8890:8890"]
    volumes: ["node1:/var/lib/cellblock", "workspaces:/srv/workspaces"]
  # These wait for node1, and so find its image in the bucket.
  node2:
    <<: *node
    command: [serve, --cluster-advertise, "node2:8891"]
    ports: ["127.0.0.1:8892:8890"]
    volumes: ["node2:/var/lib/cellblock", "workspaces:/srv/workspaces"]
    depends_on: &after-node1
      <<: *storage
      node1: {condition: service_healthy}
  node3:
    <<: *node
    command: [serve, --cluster-advertise, "node3:8891"]
    ports: ["127.0.0.1:8893:8890"]
    volumes: ["node3:/var/lib/cellblock", "workspaces:/srv/workspaces"]
    depends_on: *after-node1

  redis:
    image: redis:7.4
    command: [redis-server, --appendonly, "yes", --requirepass, "${STORAGE_PASSWORD}"]
    environment: {REDISCLI_AUTH: "${STORAGE_PASSWORD}"}
    volumes: ["redis:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 5s

  seaweedfs:
    image: chrislusf/seaweedfs:4.18
    command: [server, -ip=seaweedfs, -dir=/data, -s3, -volume.max=0, -master.volumeSizeLimitMB=1024, -master.telemetry=false]
    environment: *bucket-keys
    volumes: ["seaweedfs:/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://seaweedfs:8333/healthz"]
      interval: 5s
      start_period: 1m

volumes: {node1: {}, node2: {}, node3: {}, workspaces: {}, redis: {}, seaweedfs: {}}
