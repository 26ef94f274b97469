"""`GET /v1/models`: the models that the caller's team may use."""

from starlette.routing import Route

from gateway.api.endpoint import route
from gateway.api.request import Request
from gateway.messages import Json
from gateway.service import Service


def routes(service: Service) -> list[Route]:
    return [
        route(service, "GET", "/v1/models", list_models),
        route(service, "GET", "/v1/models/{name:path}", show_model),
    ]


async def list_models(request: Request) -> None:
    names = filter(request.team.may_use, await request.setup.models.names())
    await request.response.json({"object": "list", "data": [_described(name) for name in names]})


async def show_model(request: Request) -> None:
    model = request.setup.engine.model_for(request.scope["path_params"]["name"], request.team)
    await request.response.json(_described(model.name))


def _described(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "seekgate"}
