"""A Responses client on the OpenAI SDK, which checks every stream that it reads."""

from dataclasses import dataclass

import openai
from openai.lib.streaming.responses import ResponseStreamState

from tests.support.gateway import Gateway
from tests.support.web import OSLO

QUESTION = "What is the weather in Oslo?"
ANSWER = f"Snow ❄️ today, says [the forecast]({OSLO})."
WEB_SEARCH = {"type": "web_search"}


def function(name, **fields):
    return {"type": "function", "name": name, "parameters": {"type": "object"}, **fields}


def user(text):
    return {"role": "user", "content": text}


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def kinds(response):
    return [item.type for item in response.output]


def replay(response):
    return [item.to_dict() for item in response.output]


def roles(request):
    return [message["role"] for message in request["messages"]]


@dataclass
class Client:
    gateway: Gateway
    stream: bool = False
    events: list | None = None

    async def create(self, input=QUESTION, *, model="local", **fields):
        responses = self.gateway.openai.responses
        if not self.stream:
            return await responses.create(model=model, input=input, **fields)
        self.events = [
            e async for e in await responses.create(model=model, input=input, stream=True, **fields)
        ]
        state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
        for event in self.events:
            state.handle_event(event)
        response = self.events[-1].response
        assert [event.sequence_number for event in self.events] == list(range(len(self.events)))
        assert self.events[-1].type == f"response.{response.status}"
        done = sorted(self.sent("output_item.done"), key=lambda event: event.output_index)
        assert [event.item.to_dict() for event in done] == replay(response)
        assert "".join(event.delta for event in self.sent("output_text.delta")) == response.output_text
        return response

    def sent(self, kind):
        return [event for event in self.events if event.type == f"response.{kind}"]

    async def post(self, **fields):
        return await self.gateway.http.post(
            "/v1/responses", json={"model": "local", "input": QUESTION} | fields
        )
