"""From a request in any wire format to the loop."""

from gateway.api.hosted import take_suffixes
from gateway.api.request import Request
from gateway.errors import BadRequest
from gateway.loop.ask import Ask, Hosted
from gateway.loop.events import Answer, Emit, Event
from policies.tools import SEARCH, ToolPolicy, ToolRules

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
    ask.narrowed = narrowing(request)
    suffixes = take_suffixes(ask.body)
    if "online" in suffixes:
        ask.hosted.setdefault(SEARCH, Hosted(":online", insists=True))
    if "offline" in suffixes:
        ask.narrowed = _only([])


def narrowing(request: Request) -> ToolPolicy | None:
    if (header := request.header(_NARROWING_HEADER)) is None:
        return None
    try:
        return _only([entry for entry in header.replace(",", " ").split() if entry.lower() != "none"])
    except ValueError as error:
        raise BadRequest(f"The {_NARROWING_HEADER} header cannot be used: {error}.") from None


def _only(entries: list[str]) -> ToolPolicy:
    return ToolPolicy(ToolRules(allow=entries), has_teams=True)
