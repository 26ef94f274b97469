# Seekgate's config. `seekgate check` validates it, and a running gateway reloads it when you save.
# ${NAME} reads the environment, and ${NAME:-text} has a default.

# store: redis://127.0.0.1:6379/0        # for several replicas; SQLite serves one machine

models:
  "*":                                   # any name that a client sends goes to this upstream
    base_url: ${OPENAI_BASE_URL:-https://api.openai.com/v1}
    api_key: ${OPENAI_API_KEY:-}

providers:                               # queries go only to these; `seekgate providers` lists the rest
  brave:                                 # reads BRAVE_API_KEY
    price: 0.005                         # US dollars a search, for budgets and reports
  tavily:                                # reads TAVILY_API_KEY

tools:
  profile: search                        # every team may search
  deny: [shell_*]                        # and no client may bring these tools of its own

teams:
  engineering:
    keys:                                # `seekgate keys make --team engineering` adds one
      - "TEAM_KEY"
    tools:
      alsoAllow: [web_extract_plus, web_search_health_plus]
    limits:
      requests_per_minute: 600
      search_spend_per_month: 200

  support:
    keys:                                # none yet: `seekgate keys make --team support`
    models: ["*-mini"]
    providers: [brave]
    domains:
      allow: [example.com]               # with its subdomains
    citations:
      source_list: true
    limits:
      tool_calls_per_day: 5000
      per_user:
        requests_per_minute: 20

admin:
  keys:                                  # for /console and /metrics
    - "ADMIN_KEY"

# server:
#   user_header: X-OpenWebUI-User-Id     # names the end user, for per_user limits and the audit
