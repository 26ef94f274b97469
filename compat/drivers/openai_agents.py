from contextlib import nullcontext

from agents import Agent, Runner, WebSearchTool, function_tool

from compat.scenario import Forecast, Reply, calendar


async def converse(scenario, snippets, _programs):
    setup = snippets.set_up("OpenAI Agents SDK")
    tools = [function_tool(calendar)] if scenario.own_tool else []
    if scenario.built_in_search:
        tools.append(WebSearchTool())
    agent = Agent(
        "Assistant",
        model=getattr(setup, scenario.api),
        tools=tools,
        mcp_servers=[setup.mcp] if scenario.mcp else [],
        output_type=Forecast if scenario.structured else None,
    )
    history = []
    async with setup.client, setup.mcp if scenario.mcp else nullcontext():
        for question in scenario.questions:
            asked = [*history, {"role": "user", "content": question}]
            result, text = await (_streamed if scenario.stream else _whole)(agent, asked)
            history = result.to_input_list()
            items = history[len(asked) :]
            parts = [part for item in items if item["type"] == "message" for part in item["content"]]
            yield Reply(
                result.final_output.model_dump() if scenario.structured else text,
                [note["url"] for part in parts for note in part["annotations"]],
                sum(item["type"] == "web_search_call" for item in items),
            )


async def _whole(agent, items):
    result = await Runner.run(agent, items)
    return result, result.final_output


async def _streamed(agent, items):
    result = Runner.run_streamed(agent, items)
    events = [event.data async for event in result.stream_events() if event.type == "raw_response_event"]
    return result, "".join(event.delta for event in events if event.type == "response.output_text.delta")
