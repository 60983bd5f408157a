# Prefect's server on PostgreSQL, and a worker with mlipflow's deployments. docs/prefect.md has the commands.
name: mlipflow

x-mlipflow: &mlipflow
  image: mlipflow
  build:
    context: ..
    dockerfile: docker/Dockerfile
  init: true
  restart: unless-stopped

services:
  database:
    image: postgres:16
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set it in docker/.env}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      retries: 20

  server:
    <<: *mlipflow
    command: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${DATABASE_PASSWORD}@database/prefect
      PREFECT_SERVER_API_AUTH_STRING: mlipflow:${PREFECT_PASSWORD:?set it in docker/.env}
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /home/mlipflow/ui
    ports:
      - 127.0.0.1:4200:4200
    depends_on:
      database:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  worker:
    <<: *mlipflow
    command:
      - sh
      - -ec
      - |
        prefect work-pool create mlipflow --type process --overwrite
        prefect --no-prompt deploy --all --prefect-file /opt/mlipflow/deployments/prefect.yaml
        exec prefect worker start --pool mlipflow
    environment:
      PREFECT_API_URL: http://server:4200/api
      PREFECT_API_AUTH_STRING: mlipflow:${PREFECT_PASSWORD}
    volumes:
      - cache:/cache
      - ${WORK:?set it in docker/.env to the folder with your data}:/work
    depends_on:
      server:
        condition: service_healthy

volumes:
  database:
  cache:
