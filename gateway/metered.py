"""One tool call under a team's budget and in its audit trail, whoever makes it."""

import time
from typing import Literal

from gateway.governance.visit import Visit
from gateway.messages import Json
from toolkit.caller import Caller
from toolkit.kit import Toolkit
from toolkit.tools.base import ToolResult


async def run_metered(
    toolkit: Toolkit, visit: Visit, name: str, arguments: Json, caller: Caller
) -> ToolResult:
    if why_not := await visit.claim_tool_call(name):
        return capped("budget", why_not)
    began = time.monotonic()
    result = None
    try:
        result = await toolkit.run(name, arguments, caller)
    finally:
        outcome = result or ToolResult.error("failed", "The call was cancelled.")
        visit.tool_call(name, arguments, outcome, time.monotonic() - began, outcome.cost or 0)
    return result


def capped(reason: Literal["budget", "max_uses"], message: str) -> ToolResult:
    result = ToolResult.error("refused", message)
    result.data["reason"] = reason
    return result
