# Two replicas behind nginx, at http://127.0.0.1:8000:
#
#     docker compose -f deploy/compose.yaml up --build
name: fitd

x-container: &container
  build:
    context: ..
    args:
      EXTRAS: ${FITD_EXTRAS:-}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  cpus: 2
  mem_limit: 4g

x-replica: &replica
  <<: *container
  # Long enough for the requests in flight, which FITD_MAX_SECONDS bounds.
  stop_grace_period: 2m
  environment:
    FITD_API_KEY: ${FITD_API_KEY:-}
    FITD_CORS_ORIGINS: ${FITD_CORS_ORIGINS:-}

services:
  replica-1: *replica
  replica-2: *replica

  nginx:
    image: nginxinc/nginx-unprivileged:stable-alpine
    restart: unless-stopped
    cap_drop: [ALL]
    ports: ["127.0.0.1:8000:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on:
      replica-1: {condition: service_healthy, restart: true}
      replica-2: {condition: service_healthy, restart: true}
