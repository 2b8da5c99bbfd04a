# docker compose up --build --detach --scale worker=2

x-chainrule: &chainrule
  build: .
  init: true
  restart: unless-stopped
  environment:
    CHAINRULE_DATA_DIR: /data
    CHAINRULE_DATABASE_URL: postgresql://chainrule:${POSTGRES_PASSWORD:-chainrule}@postgres:5432/chainrule
    CHAINRULE_BROKER_URL: redis://redis:6379/0
    # Left empty, a key is made at the first start and shown once: docker compose logs api
    CHAINRULE_API_KEY: ${CHAINRULE_API_KEY:-}
    CHAINRULE_ALLOWED_HOSTS: ${CHAINRULE_ALLOWED_HOSTS:-}
    CHAINRULE_WEBHOOK_URL: ${CHAINRULE_WEBHOOK_URL:-}
    CHAINRULE_WEBHOOK_SECRET: ${CHAINRULE_WEBHOOK_SECRET:-}
  volumes:
    - data:/data
  depends_on:
    migrate:
      condition: service_completed_successfully
    redis:
      condition: service_healthy

services:
  migrate:
    <<: *chainrule
    command: ["chainrule", "migrate"]
    restart: on-failure
    depends_on:
      postgres:
        condition: service_healthy

  api:
    <<: *chainrule
    command: ["chainrule", "api", "--host", "0.0.0.0", "--port", "8000"]
    ports:
      - "127.0.0.1:8000:8000"
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')
      interval: 10s
      timeout: 5s
      retries: 3
      start_period: 2m

  worker:
    <<: *chainrule
    command: ["chainrule", "worker"]
    # Time to save a checkpoint and hand the job back.
    stop_grace_period: 30s
    healthcheck:
      test: ["CMD", "chainrule", "check", "--worker"]
      interval: 30s
      timeout: 15s
      retries: 3
      start_period: 2m

  redis:
    image: redis:7-alpine
    # It carries only wake-up calls, so it has nothing to keep.
    command: ["redis-server", "--save", "", "--appendonly", "no"]
    restart: unless-stopped
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 5s
      timeout: 3s
      retries: 10

  postgres:
    image: postgres:15-alpine
    restart: unless-stopped
    environment:
      POSTGRES_USER: chainrule
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-chainrule}
      POSTGRES_DB: chainrule
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets up a new database answers on the socket first.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "chainrule"]
      interval: 5s
      timeout: 3s
      retries: 10

volumes:
  data:
  postgres:
