"""What every view needs to know of the config."""

from gateway.api.request import Request
from gateway.messages import Json


async def report(request: Request) -> Json:
    setup = request.setup
    return {
        "teams": list(setup.teams.by_name),
        "models": list(setup.config.models),
        "has_admin_key": bool(setup.config.admin.keys),
    }
