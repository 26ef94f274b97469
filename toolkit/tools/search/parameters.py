"""What `web_search_plus` takes. The aliases are other search tools' names for the same things."""

from toolkit.tools.base import Parameter

PARAMETERS = (
    Parameter(
        "query",
        "string",
        "What to search for, in at most 2,000 characters.",
        required=True,
        brief="Search keywords",
        aliases=("q", "search_query", "search", "question", "keywords", "text", "input"),
        alternatives=("queries", "similar_to"),
        plural="queries",
    ),
    Parameter(
        "queries",
        "array",
        "Up to five independent queries, searched at once.",
        aliases=("search_queries",),
        records=True,
    ),
    Parameter(
        "count",
        "integer",
        "Results for each query, from 1 to 20.",
        aliases=("max_results", "num_results", "limit", "num", "top_k", "n"),
    ),
    Parameter("offset", "integer", "Results to skip, for the next page."),
    Parameter(
        "freshness",
        "string",
        "hour, day, week, month, year, or a range such as 2026-01-01to2026-03-31.",
        brief="Optional, for recent events: day, week, month or year",
        aliases=("recency", "date_range"),
    ),
    Parameter("time_range", "string", "The same as freshness, and wins over it."),
    Parameter("search_type", "string", "web, news or images.", aliases=("category", "topic", "type")),
    Parameter(
        "include_domains",
        "array",
        "Only results from these domains and their subdomains.",
        aliases=("include_sites", "allowed_domains", "domains", "sites"),
    ),
    Parameter(
        "exclude_domains",
        "array",
        "No results from these domains or their subdomains.",
        aliases=("exclude_sites", "blocked_domains", "excluded_domains"),
    ),
    Parameter("site", "string", "Only results from this domain, such as arxiv.org.", aliases=("domain",)),
    Parameter("filetype", "string", "Only files of this type, such as pdf."),
    Parameter("country", "string", "Two-letter country code, such as de.", aliases=("gl",)),
    Parameter("language", "string", "Two-letter language code, or auto to infer it.", aliases=("lang", "hl")),
    Parameter("region", "string", "A country and a language together, such as us-en."),
    Parameter("similar_to", "string", "A URL: find pages like it."),
    Parameter(
        "mode",
        "string",
        "normal; read adds the best passages of the top pages; research asks several providers at once, "
        "merges their results and summarises the top pages.",
        brief="Optional: read also returns the top pages' key passages",
    ),
    Parameter(
        "provider", "string", "Use this provider and no other. The default is auto.", aliases=("engine",)
    ),
    Parameter("routing_override_provider", "string", "Force this provider, even over `provider`."),
    Parameter("fan_out", "boolean", "Ask up to three providers at once and merge their results."),
    Parameter(
        "research_providers",
        "array",
        "Up to five providers to ask at once, in place of the automatic choice.",
        aliases=("providers", "engines"),
    ),
    Parameter(
        "research_extract_count",
        "integer",
        "Top pages to read in read and research modes, from 0 to 5. The default is 3.",
        aliases=("extract_count", "max_pages"),
    ),
    Parameter("research_time_budget", "number", "Seconds for a call in read or research mode."),
    Parameter("max_context_chars", "integer", "Most characters in the result's text."),
    Parameter("extra", "object", "Provider-specific options. Keys that a provider lacks are not applied."),
    Parameter("no_cache", "boolean", "Neither read nor write the cache."),
    Parameter("cache_ttl", "number", "Oldest acceptable cached result, in seconds."),
    Parameter("quality_report", "boolean", "Add diagnostics on routing, authority and diversity."),
)
