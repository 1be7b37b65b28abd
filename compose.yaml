# A whole deployment: SECRET_KEY=... POSTGRES_PASSWORD=... docker compose up --build
# A caller outside the container needs a key: docker compose exec web agentseek-api createkey me
x-agentseek: &agentseek
  build: .
  restart: unless-stopped
  # DRAIN_SECONDS and 15 more, so that a stopping process can hand its runs over.
  stop_grace_period: 40s
  environment:
    DATABASE_URL: postgresql://agentseek:${POSTGRES_PASSWORD:?choose one, of letters and digits}@postgres/agentseek
    REDIS_URL: redis://redis/0
    SECRET_KEY: ${SECRET_KEY:?choose a long random one}
    OPEN_ACCESS: ${OPEN_ACCESS:-}
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_started

services:
  web:
    <<: *agentseek
    command: ["serve"]
    ports:
      - "127.0.0.1:2024:2024"
    healthcheck:
      test: ["CMD", "python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:2024/ok')"]
      interval: 10s
      start_period: 30s
  worker:
    <<: *agentseek
    command: ["runworker"]
    deploy:
      replicas: 2
  postgres:
    image: pgvector/pgvector:pg16
    restart: unless-stopped
    environment:
      POSTGRES_USER: agentseek
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose one, of letters and digits}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "agentseek"]
      interval: 2s
      retries: 30
  redis:
    image: redis:7
    restart: unless-stopped
    # Redis holds nothing that the database does not, so it need not save.
    command: ["redis-server", "--save", ""]

volumes:
  postgres:
