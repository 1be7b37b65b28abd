# Postgres and Redis for development, on loopback only. See .env for the two URLs.
services:
  postgres:
    image: postgres:16
    environment:
      POSTGRES_USER: agentseek
      POSTGRES_PASSWORD: agentseek
      POSTGRES_DB: agentseek
    ports:
      - "127.0.0.1:5442:5432"
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: ["CMD", "pg_isready", "-U", "agentseek"]
      interval: 2s
      retries: 30
  redis:
    image: redis:7
    # Redis holds nothing that the database does not, so it need not save.
    command: ["redis-server", "--save", ""]
    ports:
      - "127.0.0.1:6389:6379"

volumes:
  postgres:
