# A server, a worker, Redis and PostgreSQL on one host. docs/guides/operating/deploying.md says how to start it.
name: reachbox

x-node: &node
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 100s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-variables: &variables
  REACHBOX_DATABASE_URL: postgresql://reachbox:${POSTGRES_PASSWORD:?set it in .env, from openssl rand -hex 24}@postgres/reachbox
  REACHBOX_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env, from openssl rand -hex 24}@redis:6379/0
  REACHBOX_STORAGE_URL: /var/lib/reachbox/storage
  REACHBOX_CALLBACK_SECRET: ${REACHBOX_CALLBACK_SECRET:-}
  REACHBOX_RUNS: workers

services:
  server:
    <<: *node
    command: [serve, --host, 0.0.0.0, --allowed-host, "${REACHBOX_HOST:-localhost}"]
    environment: *variables
    ports: ["127.0.0.1:8000:8000"]
    volumes:
      - config:/etc/reachbox
      - storage:/var/lib/reachbox/storage
      - egress:/var/lib/reachbox/state/egress

  worker:
    <<: *node
    command: [worker]
    environment:
      <<: *variables
      REACHBOX_BACKEND: docker
    group_add: ["${DOCKER_GID:?set it in .env, from stat -c %g /var/run/docker.sock}"]
    volumes:
      - config:/etc/reachbox
      - storage:/var/lib/reachbox/storage
      - egress:/var/lib/reachbox/state/egress
      # Whoever holds this socket is root on the host. Only the worker gets it; scripts never see it.
      - /var/run/docker.sock:/var/run/docker.sock

  redis:
    image: redis:7-alpine
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?}
    healthcheck: {test: "redis-cli ping | grep -q PONG", interval: 2s, retries: 30}

  postgres:
    image: postgres:17-alpine
    restart: unless-stopped
    command: [postgres, -c, max_connections=200]
    environment:
      POSTGRES_USER: reachbox
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck: {test: "pg_isready -h 127.0.0.1 -U reachbox", interval: 2s, retries: 30}

volumes:
  config:
  database:
  egress:
  storage:
