# BASE_URL=https://api.example docker compose -f deploy/compose.yaml up --build
# serves http://localhost:8080/tools/mcp and http://localhost:8080/tools/sse.
services:
  mcp:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    environment:
      BASE_URL: ${BASE_URL:?set BASE_URL to the address of the API}
      READ_ONLY: ${READ_ONLY:-}
      MCP_PUBLIC_URL: ${MCP_PUBLIC_URL:-}
      MCP_ALLOWED_HOSTS: ${MCP_ALLOWED_HOSTS:-}
      MCP_STATE_KEY: ${MCP_STATE_KEY:-}
      MCP_METRICS: "true"
    healthcheck:
      test: ["CMD", "curl", "--fail", "--silent", "http://127.0.0.1:8000/health"]
      interval: 10s
      timeout: 3s
      retries: 3
    # Running calls get 30 seconds, and a tool that is writing then gets 30 more to stop.
    stop_grace_period: 65s
    read_only: true
    restart: unless-stopped

  proxy:
    image: nginx:stable-alpine
    volumes:
      - ./nginx.conf:/etc/nginx/nginx.conf:ro
    # Keys travel in the clear, so add TLS before you publish this beyond loopback.
    ports:
      - 127.0.0.1:8080:8080
    depends_on:
      mcp:
        condition: service_healthy
    restart: unless-stopped
