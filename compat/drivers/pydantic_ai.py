from pydantic_ai import Agent, NativeOutput
from pydantic_ai.capabilities import WebFetch, WebSearch
from pydantic_ai.messages import NativeToolCallPart, TextPart, TextPartDelta

from compat.scenario import Forecast, Reply, calendar

FORMS = {None: str, "format": NativeOutput(Forecast), "tool": Forecast}


async def converse(scenario, snippets, _programs):
    setup = snippets.set_up("Pydantic AI")
    web_tools = [WebSearch(), WebFetch()] if scenario.api == "messages" else [WebSearch()]
    agent = Agent(
        getattr(setup, scenario.api),
        tools=[calendar] if scenario.own_tool else [],
        capabilities=web_tools if scenario.built_in_search else [],
        toolsets=[setup.mcp] if scenario.mcp else [],
        output_type=FORMS[scenario.structured],
    )
    history = []
    async with agent:
        for question in scenario.questions:
            result, text = await (_streamed if scenario.stream else _whole)(agent, question, history)
            history = result.all_messages()
            parts = [part for message in result.new_messages() for part in message.parts]
            citations = [
                each for part in parts if isinstance(part, TextPart) for each in part.citations or ()
            ]
            yield Reply(
                result.output.model_dump() if scenario.structured else text,
                [source.url for citation in citations for source in citation.sources],
                sum(isinstance(part, NativeToolCallPart) for part in parts),
            )


async def _whole(agent, question, history):
    result = await agent.run(question, message_history=history)
    return result, result.output


async def _streamed(agent, question, history):
    pieces = []

    async def collect(_context, events):
        async for event in events:
            if event.event_kind == "part_start" and isinstance(event.part, TextPart):
                pieces.append(event.part.content)
            elif event.event_kind == "part_delta" and isinstance(event.delta, TextPartDelta):
                pieces.append(event.delta.content_delta)

    result = await agent.run(question, message_history=history, event_stream_handler=collect)
    return result, "".join(pieces)
