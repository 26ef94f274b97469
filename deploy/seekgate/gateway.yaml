# The gateway's config under compose.yaml. It is reloaded when it changes.
store: redis://valkey:6379/0
models:
  "*":
    base_url: ${OPENAI_BASE_URL}
    api_key: ${OPENAI_API_KEY}
providers:
  searxng:
    base_url: http://searxng:8080
tools:
  profile: web
teams:
  default:
    keys: ["${SEEKGATE_API_KEY}"]
admin:
  keys: ["${SEEKGATE_ADMIN_KEY}"]
