"""An account whose requests go to a respx router."""

import json
from urllib.parse import parse_qsl

import httpx
import respx

from toolkit.caller import Caller
from toolkit.http import Http
from toolkit.providers.accounts import Accounts
from toolkit.providers.settings import ProviderSettings

KEY = "sk-Test/4f9a+7c21e0"
BASE_URL = "http://provider.test"


class Rig:
    """Answers with the given replies in turn, and then keeps repeating the last."""

    def __init__(self, name, *replies, **settings):
        self.replies = [as_response(reply) for reply in replies]
        self.requests = []
        router = respx.Router()
        router.route().mock(side_effect=self._answer)
        listed = {name: ProviderSettings.model_validate({"base_url": BASE_URL, "api_key": KEY, **settings})}
        self.accounts = Accounts(
            listed, {}, Http(httpx.MockTransport(router.async_handler)), keyless_fallback=False
        )
        self.account = self.accounts.for_caller(Caller())[name]

    def _answer(self, request):
        self.requests.append(request)
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        if isinstance(reply, Exception):
            raise reply
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    @property
    def sent(self):
        """The last request's JSON body, form or query string."""
        return values_of(self.requests[-1])


def values_of(request):
    if request.method == "GET":
        return dict(request.url.params)
    if "json" in request.headers["content-type"]:
        return json.loads(request.content)
    return dict(parse_qsl(request.content.decode()))


def as_response(reply):
    """A reply is a body, `(status, body)` or `(status, body, headers)`. A body is JSON, text or bytes."""
    if isinstance(reply, Exception):
        return reply
    status, body, *headers = reply if isinstance(reply, tuple) else (200, reply)
    content = body if isinstance(body, str | bytes) else json.dumps(body)
    return httpx.Response(status, content=content, headers=headers[0] if headers else None)
