# Two replicas behind nginx, at http://127.0.0.1:8000:
#
#     docker compose -f deploy/compose.yaml up --build
#
# FITD_DATA=/a/folder turns on /v1/fit/source for that folder. To add a Dask cluster as well:
#
#     FITD_DATA=/a/folder FITD_SCHEDULER=tcp://scheduler:8786 \
#         docker compose -f deploy/compose.yaml --profile cluster up --build
name: fitd

x-container: &container
  build:
    context: ..
    args:
      EXTRAS: "[cluster]"
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  cpus: 2
  mem_limit: 4g
  volumes: ["${FITD_DATA:-no-data}:/data:ro"]

x-replica: &replica
  <<: *container
  # Above FITD_MAX_SOURCE_SECONDS. A container stops as soon as its requests are answered.
  stop_grace_period: &drain 62m
  networks: [default, cluster]
  # A source's interleaved groups are sorted through a file, which must not be in memory.
  volumes: ["${FITD_DATA:-no-data}:/data:ro", /var/tmp]
  environment:
    TMPDIR: /var/tmp
    FITD_API_KEY: ${FITD_API_KEY:-}
    FITD_ALLOWED_HOSTS: ${FITD_ALLOWED_HOSTS:-localhost}
    FITD_CORS_ORIGINS: ${FITD_CORS_ORIGINS:-}
    FITD_DATA_ROOT: ${FITD_DATA:+/data}
    FITD_SCHEDULER: ${FITD_SCHEDULER:-}

# A Dask scheduler runs whatever it is sent, so only the replicas can reach it.
x-dask: &dask
  <<: *container
  profiles: [cluster]
  networks: [cluster]
  healthcheck: {disable: true}

services:
  replica-1: *replica
  replica-2: *replica

  nginx:
    image: nginxinc/nginx-unprivileged:stable-alpine
    restart: unless-stopped
    # It is stopped first, and must pass on the replies that the replicas still owe.
    stop_signal: SIGQUIT
    stop_grace_period: *drain
    cap_drop: [ALL]
    ports: ["127.0.0.1:8000:8080"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
    depends_on:
      replica-1: {condition: service_healthy, restart: true}
      replica-2: {condition: service_healthy, restart: true}

  scheduler:
    <<: *dask
    command: dask scheduler --no-dashboard

  worker:
    <<: *dask
    command: dask worker tcp://scheduler:8786 --nthreads 2 --no-dashboard
    depends_on: [scheduler]
    deploy: {replicas: 2}

networks:
  cluster: {internal: true}

volumes:
  no-data:
