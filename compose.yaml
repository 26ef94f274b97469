# Seekgate with SearXNG for search and Valkey for shared state.
# Not run: no container engine was at hand to start this.
#
# Put these in .env (`openssl rand -hex 24` makes a good secret), then `docker compose up --detach`:
#   SEEKGATE_API_KEY     the key that your chat app sends
#   SEEKGATE_ADMIN_KEY   the key for /console and /metrics
#   SEARXNG_SECRET       any long random string
#   OPENAI_API_KEY       the model server's key; any text if it needs none
#   OPENAI_BASE_URL      the model server, if not OpenAI; on this host, http://host.docker.internal:PORT/v1
name: seekgate

services:
  seekgate:
    build: .
    command: [serve, --host, 0.0.0.0, --config, /etc/seekgate/gateway.yaml]
    ports:
      - 127.0.0.1:8787:8787
    environment:
      SEEKGATE_API_KEY: ${SEEKGATE_API_KEY:?set it in .env}
      SEEKGATE_ADMIN_KEY: ${SEEKGATE_ADMIN_KEY:?set it in .env}
      OPENAI_API_KEY: ${OPENAI_API_KEY:?set it in .env}
      OPENAI_BASE_URL: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
    volumes:
      # A folder, since a mounted file misses edits that replace it, and so would not reload.
      - ./deploy/seekgate:/etc/seekgate:ro
    extra_hosts:
      - host.docker.internal:host-gateway
    depends_on:
      searxng:
        condition: service_started
      valkey:
        condition: service_healthy
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # Longer than server.shutdown_seconds, the time that running streams get to finish.
    stop_grace_period: 70s
    restart: unless-stopped

  searxng:
    image: searxng/searxng:latest
    environment:
      SEARXNG_SECRET: ${SEARXNG_SECRET:?set it in .env}
    volumes:
      - ./deploy/searxng/settings.yml:/etc/searxng/settings.yml:ro
    restart: unless-stopped

  valkey:
    image: valkey/valkey:9-alpine
    command: [valkey-server, --appendonly, "yes"]
    volumes:
      - valkey:/data
    healthcheck:
      test: [CMD, valkey-cli, ping]
      interval: 5s
    restart: unless-stopped

volumes:
  valkey:
