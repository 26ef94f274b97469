from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy, ToolStrategy
from langchain.messages import AIMessage, HumanMessage

from compat.scenario import Forecast, Reply, calendar

WEB_TOOLS = {
    "responses": [{"type": "web_search"}],
    "messages": [
        {"type": "web_search_20250305", "name": "web_search"},
        {"type": "web_fetch_20250910", "name": "web_fetch"},
    ],
}
FORMS = {None: None, "format": ProviderStrategy(Forecast), "tool": ToolStrategy(Forecast)}


async def converse(scenario, snippets, _programs):
    setup = snippets.set_up("LangChain")
    tools = [calendar] if scenario.own_tool else []
    if scenario.built_in_search:
        tools += WEB_TOOLS[scenario.api]
    if scenario.mcp:
        tools += await setup.mcp.list_tools()
    agent = create_agent(getattr(setup, scenario.api), tools, response_format=FORMS[scenario.structured])
    history = []
    for question in scenario.questions:
        asked = [*history, HumanMessage(question)]
        state, text = await (_streamed if scenario.stream else _whole)(agent, {"messages": asked})
        history = state["messages"]
        blocks = [block for message in history[len(asked) :] for block in message.content_blocks]
        yield Reply(
            state["structured_response"].model_dump() if scenario.structured else text,
            [note["url"] for block in blocks for note in block.get("annotations", ())],
            sum(block["type"] == "server_tool_call" for block in blocks),
        )


async def _whole(agent, state):
    state = await agent.ainvoke(state)
    return state, state["messages"][-1].text


async def _streamed(agent, state):
    text = ""
    async for mode, event in agent.astream(state, stream_mode=["messages", "values"]):
        if mode == "values":
            state = event
        elif isinstance(event[0], AIMessage):
            text += event[0].text
    return state, text
