"""`/console`: a page that holds no data, and the endpoints that give it data for an admin key."""

from starlette.routing import Route

from gateway.api.endpoint import route
from gateway.console import activity, overview, playground, policy, providers, usage
from gateway.console.assets import Assets, to_page
from gateway.console.replies import as_json
from gateway.service import Service

_REPORTS = {
    "overview": overview.report,
    "models": playground.models,
    "usage": usage.report,
    "providers": providers.report,
    "policy": policy.report,
    "activity": activity.report,
}


def routes(service: Service) -> list[Route]:
    assets = Assets()
    return [
        route(service, "GET", "/console", assets.serve, access="anyone"),
        route(service, "GET", "/console/", to_page, access="anyone"),
        route(service, "GET", "/console/static/{name:path}", assets.serve, access="anyone"),
        route(service, "POST", "/console/api/chat", playground.chat, access="admin"),
        *(
            route(service, "GET", f"/console/api/{name}", as_json(report), access="admin")
            for name, report in _REPORTS.items()
        ),
    ]
