# docker compose up                             train, and watch at http://localhost:3000
# docker compose up -d --scale reanalyzer=4     add workers to the live run
# This needs Compose 2.20 or later. docs/deployment.md explains the variables.
name: mullzero

x-mounts:
  - &cache cache:/cache
  - &token secrets:/secrets:ro
  - &work
    type: bind
    source: ${MULLZERO_WORKDIR:-./examples}
    target: /work
    read_only: true
    bind: {create_host_path: false}

x-probe: &probe
  interval: 10s
  timeout: 10s
  start_period: 2m

# Workers get the config from the parameter server, but its secrets from here. And so `up` replaces
# them when it changes: those of a finished run would otherwise idle on.
x-environment: &environment
  MULLZERO_DEPLOYMENT: compose
  MULLZERO_SOURCE: ${MULLZERO_SOURCE:-/opt/mullzero/default.yaml}
  MULLZERO_OVERRIDES: ${MULLZERO_OVERRIDES:-}
  MULLZERO_STORE_URL: ${MULLZERO_STORE_URL:-}
  MULLZERO_SPEEDUPS: ${MULLZERO_SPEEDUPS:-}

x-variables:
  - &yours ${MULLZERO_ENV_FILE:-deploy/empty.env}
  # For the services with a state to store. Under `environment`, an unset one would undo yours.
  - &credentials deploy/credentials.env

x-service: &service
  image: mullzero:cpu
  pull_policy: never
  init: true
  env_file: [*yours]
  # `on-failure` would not outlast a reboot. `linger` keeps this from retrying a mistake.
  restart: unless-stopped
  stop_grace_period: 30s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  cpus: ${MULLZERO_WORKER_CPUS:-1}

x-worker: &worker
  <<: *service
  # So that it stops before the parameter server, which then hears the final counts.
  depends_on:
    param_server: {condition: service_healthy, restart: true}
  environment: *environment
  healthcheck:
    <<: *probe
    test: [CMD, healthy]
  volumes: [*cache, *token, *work]
  entrypoint:
    - linger
    - mullzero
    - serve
    - --join=param_server:7070
    - --listen=0.0.0.0:7070
    - --metrics-listen=0.0.0.0:8000
    - --token-file=/secrets/token

x-monitor: &monitor
  restart: unless-stopped
  attach: false  # its log would bury the run's

services:
  param_server:
    <<: *service
    build:
      context: .
      dockerfile: deploy/Dockerfile
      args:
        BASE_IMAGE: ${MULLZERO_BASE_IMAGE:-debian:12.12-slim}
        EXTRAS: ${MULLZERO_EXTRAS:-minatar}
        APT_PACKAGES: ${MULLZERO_APT_PACKAGES:-}
        PIP_PACKAGES: ${MULLZERO_PIP_PACKAGES:-}
        TORCH_INDEX: ${MULLZERO_TORCH_INDEX:-}
        APT_MIRROR: ${MULLZERO_APT_MIRROR:-}
        PIP_INDEX_URL: ${PIP_INDEX_URL:-}
        PIP_EXTRA_INDEX_URL: ${PIP_EXTRA_INDEX_URL:-}
        PIP_TRUSTED_HOST: ${PIP_TRUSTED_HOST:-}
    env_file: [*yours, *credentials]
    environment:
      <<: *environment
      MULLZERO_DASHBOARD: http://localhost:${MULLZERO_GRAFANA_PORT:-3000}
    # The check itself waits out a slow start. With a `start_period`, `up` would wait out a mistake.
    healthcheck:
      test: [CMD, healthy, "120"]
      interval: 10s
      timeout: 140s
      retries: 1
    # The shell only splits the overrides at spaces: nothing in them is run or expanded.
    # With no source given, a volume's run goes on, whatever the default was when it began.
    command:
      - sh
      - -fc
      - >-
        if [ "$$MULLZERO_SOURCE" = /opt/mullzero/default.yaml ] && [ -e /data/config.yaml ];
        then MULLZERO_SOURCE=/data/config.yaml; fi;
        exec linger mullzero serve param_server "$$MULLZERO_SOURCE" $$MULLZERO_OVERRIDES --run-dir=/data
        --listen=0.0.0.0:7070 --metrics-listen=0.0.0.0:8000 --token-file=/secrets/token
    volumes: [*cache, *work, "secrets:/secrets", "param_server:/data"]

  replay:
    <<: *worker
    command: [replay, --run-dir=/data]
    env_file: [*yours, *credentials]
    volumes: [*cache, *token, *work, "replay:/data"]

  learner:
    <<: *worker
    command: [learner, --run-dir=/data]
    env_file: [*yours, *credentials]
    volumes: [*cache, *token, *work, "learner:/data"]
    cpus: ${MULLZERO_LEARNER_CPUS:-1}

  reanalyzer:
    <<: *worker
    command: [reanalyzer]

  actor:
    <<: *worker
    command: [actor]

  evaluator:
    <<: *worker
    command: [evaluator]

  # Serves the best weights, with `--profile agent`. Each replica gets a free port of the host's.
  agent:
    <<: *worker
    profiles: [agent]
    command: [agent]
    ports: ["127.0.0.1::7070"]

  prometheus:
    <<: *monitor
    image: prom/prometheus:v3.5.0
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus]
    ports: ["127.0.0.1:${MULLZERO_PROMETHEUS_PORT:-9090}:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *monitor
    image: grafana/grafana:12.3.1
    environment:
      # Whoever reaches the port may look. There is no account, and so no default password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/learning.json
    ports: ["127.0.0.1:${MULLZERO_GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./deploy/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *probe
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  param_server:
  replay:
  learner:
  secrets:
  cache:
  prometheus:
  grafana:
