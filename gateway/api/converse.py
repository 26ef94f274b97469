"""From a request in any wire format to the loop."""

from collections.abc import Iterable

from gateway.api.hosted import take_suffixes
from gateway.api.request import Request
from gateway.errors import BadRequest
from gateway.loop.ask import Ask, Hosted
from gateway.loop.events import Answer, Emit, Event
from policies.tools import GATEWAY_TOOLS, SEARCH, ToolPolicy, ToolRules

_NARROWING_HEADER = "X-Seekgate-Tools"


async def ignore(_event: Event) -> None:
    pass


async def converse(request: Request, ask: Ask, emit: Emit = ignore) -> Answer:
    """Run the loop within the team's limits, for as long as the client stays."""
    complete_ask(request, ask)
    team = request.team
    visit = request.visit or await request.admit(ask.user)
    work = request.setup.engine.answer(ask, team, visit, emit)
    if ask.stream:
        return await request.response.watching(work, keep_alive=team.loop.keep_alive_seconds)
    return await request.response.watching(work, deadline=team.loop.deadline_seconds)


def complete_ask(request: Request, ask: Ask) -> None:
    """Add what every wire format says in the same way: by header, or by a suffix on the model's name."""
    ask.user = request.end_user(ask.user)
    if by_header := narrowing(request):
        narrow(ask, filter(by_header.permits, GATEWAY_TOOLS))
    suffixes = take_suffixes(ask.body)
    if "online" in suffixes:
        ask.hosted.setdefault(SEARCH, Hosted(":online", insists=True))
    if "offline" in suffixes:
        narrow(ask, ())


def narrow(ask: Ask, tools: Iterable[str]) -> None:
    """Leave the request only these of our tools, and none that it has given up already."""
    ask.narrowed = _only([tool for tool in tools if not ask.narrowed or ask.narrowed.permits(tool)])


def narrowing(request: Request) -> ToolPolicy | None:
    if (header := request.header(_NARROWING_HEADER)) is None:
        return None
    try:
        return _only([entry for entry in header.replace(",", " ").split() if entry.lower() != "none"])
    except ValueError as error:
        raise BadRequest(f"The {_NARROWING_HEADER} header cannot be used: {error}.") from None


def _only(entries: list[str]) -> ToolPolicy:
    return ToolPolicy(ToolRules(allow=entries), has_teams=True)
