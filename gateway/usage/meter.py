"""What one request may still use, and what it has used."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gateway.errors import CLIENT_GONE, ApiError
from gateway.limits.limiter import ADMISSION, TOOL_CALL, LimitReached, LimitRule, rules_for
from gateway.limits.settings import LimitSettings
from gateway.telemetry.scrub import without_content, without_echo
from gateway.usage.prices import NANOS, ModelPrice, known_spend
from gateway.usage.telemetry import Telemetry
from gateway.usage.tokens import TokenUsage
from policies.limits import MICROS, LimitName
from toolkit.providers.types import ANSWERED, BILLED
from toolkit.tools.base import Tool, ToolResult

if TYPE_CHECKING:
    from gateway.telemetry.traces import Trace

STOPPED = ApiError(CLIENT_GONE, "stopped", "The request was stopped before the model had finished.")
"""The failure of a round that was cancelled, as when its client disconnects."""

_MAX_ARGUMENTS = 20
_MAX_CONTENT = 500
_MAX_MESSAGE = 2000
_SLOT_GRACE_SECONDS = 0.05


class RequestMeter:
    def __init__(
        self,
        telemetry: Telemetry,
        team: str,
        scope: str,
        limits: LimitSettings,
        user: str | None,
        endpoint: str,
        ids: Mapping[str, str],
        trace: "Trace | None",
        key_id: str | None = None,
    ) -> None:
        self.key_id = key_id
        """The id of the caller's key, if it came with one."""
        self.model = ""
        """The name that the client sent."""
        self.audit_content: bool | None = None
        """The team's own setting."""
        self.tools_exhausted: str | None = None
        """Why the caller had no tool budget left when it was admitted."""
        self.may_have_paid = self.may_have_acted = False
        self.usages: list[TokenUsage] = []
        """The tokens of each request to a model, including those that failed after they had begun."""
        self.spend_complete = True
        """Whether everything that was used so far has a price."""
        self.prompt: Callable[[], str] = str
        """It gives the conversation's text, which an upstream's error may repeat."""
        self.on_step: Callable[[dict[str, Any]], None] | None = None
        """It is given each round, failover, refusal and approval, in the form of the audit records."""
        self._telemetry = telemetry
        self._team = team
        self._scope = scope
        self._limits = limits
        self.user = user or None
        self._user_name = user and telemetry.scrubber.name(user)
        self._user_label = ""
        self._endpoint = endpoint
        self._ids = ids
        self._trace = trace
        self._started = time.monotonic()
        self._held: Sequence[LimitRule] = ()
        self._rounds = self._tool_calls = self._refusals = self._input = self._output = self._nanos = 0
        self._steps: list[dict[str, Any]] = []
        """The rounds and failovers. Calls and refusals have audit records of their own."""
        self._details: dict[str, Any] = {"steps": self._steps}
        self._closed = self._has_refused_tools = False
        telemetry.metrics.running_requests[team] += 1

    @property
    def spend(self) -> float | None:
        return known_spend(self._nanos, self.spend_complete)

    def elapsed_ms(self) -> float:
        return self._start_ms(0)

    async def enter(self) -> None:
        """Claim room under the limits, or close and raise."""
        if self._limits.model_fields_set:
            try:
                await self._enter(
                    self._rules(ADMISSION), [rule._replace(amount=0) for rule in self._rules(TOOL_CALL)]
                )
            except BaseException as error:
                self.close(error.status if isinstance(error, ApiError) else CLIENT_GONE)
                raise
        if self._user_name:
            self._user_label = self._telemetry.user_label(self._team, self._user_name, is_admitted=True)

    def record_round(
        self,
        model: str,
        usage: TokenUsage | None,
        seconds: float,
        *,
        price: ModelPrice | None = None,
        deployment: str | None = None,
        error: ApiError | None = None,
    ) -> None:
        """Record a request to a model that has ended.

        `usage` is None if the vendor charges nothing for it, and empty if it charges by something else.
        """
        telemetry, name = self._telemetry, self._telemetry.scrubber.name(model)
        label = telemetry.model_labels.of(self._team, name, usage is not None)
        telemetry.metrics.round_seconds[label].append(seconds)
        self._rounds += 1
        step: dict[str, Any] = {
            "kind": "round",
            "start_ms": self._start_ms(seconds),
            "ms": _ms(seconds),
            "model": name,
            "deployment": deployment and telemetry.scrubber.name(deployment),
            "status": error.status if error else 200,
            "spend": 0,
        }
        if error:
            step["error"] = self._message(error.message)
        if usage is not None:
            self._book_round(label, usage, price, step)
        if self._steps and "error" in (last := self._steps[-1]):
            failed = last["model"], last["deployment"]
            if failed != (name, step["deployment"]):
                why = f"{' at '.join(filter(None, failed))} failed with status {last['status']}"
                self.record_failover(deployment or model, why, step["start_ms"])
        self._add_step(step)
        if self._trace:
            tokens = {f"gen_ai.usage.{each}": step.get(each, 0) for each in ("input_tokens", "output_tokens")}
            fields = {"gen_ai.request.model": label, **tokens}
            self._trace.step(f"chat {label}", seconds, fields, failed=bool(error))

    def record_failover(self, to: str, reason: str, start_ms: float | None = None) -> None:
        name, start_ms = self._telemetry.scrubber.name, self.elapsed_ms() if start_ms is None else start_ms
        self._add_step({"kind": "failover", "start_ms": start_ms, "to": name(to), "reason": name(reason)})

    def record_content(self, name: str, text: str) -> None:
        """Add the question or the answer to the request's audit record. Check `audit_content` first."""
        self._details[name] = self._telemetry.scrubber.content(text, _MAX_MESSAGE)

    def record_error(self, error: ApiError) -> None:
        self._details["error"] = self._message(error.message)

    async def claim_tool_call(self, name: str) -> str | None:
        """Count a call against the limits. Returns why it may not run, or None if it may."""
        rules = self._rules(TOOL_CALL) if self._limits.model_fields_set else None
        if rules and (reached := await self._telemetry.limiter.claim(rules)):
            self.record_refusal(name, reached.rule.message(), kind="limit", is_gateway_tool=True)
            return f"{reached.rule.message()}."
        if self._limits.tool_calls_per_day is None:
            self._telemetry.limiter.add_usage("tool_calls_per_day", self._scope, None, 1)
        return None

    def record_tool_call(
        self, called: Tool, arguments: Mapping[str, Any], result: ToolResult, seconds: float
    ) -> None:
        """Record a call that has ended or was cancelled, with what each provider charged for it."""
        telemetry, team, status = self._telemetry, self._team, result.status
        tool, model = called.name, self._model_label(worked=False)
        answered = [attempt.provider for attempt in result.attempts if attempt.outcome in ANSWERED]
        self._tool_calls += 1
        if result.was_run and not result.retry_safe:
            self.may_have_paid |= called.traits.paid
            self.may_have_acted |= called.traits.open_world and not called.traits.read_only
        self._counts(model, tool, answered[0] if answered else "")["tool_calls"] += 1
        telemetry.metrics.tool_calls[team, tool, status] += 1
        telemetry.metrics.tool_call_seconds[tool].append(seconds)
        if result.cached:
            telemetry.metrics.cache_hits[tool] += 1
        spend = self._book_call(model, called, result)
        if telemetry.settings.audit:
            self._audit_call(called, arguments, result, seconds, spend)
        if self._trace:
            fields = {"gen_ai.tool.name": tool, "seekgate.status": status, "seekgate.cached": result.cached}
            fields["seekgate.providers"] = [attempt.provider for attempt in result.attempts]
            self._trace.step(f"execute_tool {tool}", seconds, fields, failed=status == "failed")
        if called.traits.hosted != "search":  # nobody asked for the pages that a search reads
            blocked = (each for each in result.failures if each.code in ("not_allowed", "unknown_url"))
            for reason in dict.fromkeys(each.reason for each in blocked):
                self.record_refusal(tool, without_content(reason), is_gateway_tool=True)

    def record_refusal(
        self, what: str, reason: str, kind: str = "policy", *, is_gateway_tool: bool = False
    ) -> None:
        """Record that a tool, model or limit was refused. Neither text may quote a prompt, query or URL."""
        telemetry = self._telemetry
        what, reason = telemetry.scrubber.name(what), telemetry.scrubber.name(reason)
        self._refusals += 1
        self._counts(self._model_label(worked=False), what if is_gateway_tool else "")["refusals"] += 1
        telemetry.metrics.refusals[self._team, kind] += 1
        self._audit_step("refusal", {"status": "refused", "what": what, "reason": reason})
        if self._trace:
            self._trace.refusal(what, reason)

    def record_approval(
        self, approval: str, tool: str, arguments: Mapping[str, Any], status: str, reason: str = ""
    ) -> None:
        """Record a step of an approval, such as `asked`. All its steps have the same `approval`."""
        fields: dict[str, Any] = {"approval": approval, "tool": tool, "status": status, "reason": reason}
        if self._records_calls:
            fields["arguments"] = self._scrubbed(arguments)
        self._audit_step("approval", fields)

    def refuse_tools(self) -> str | None:
        """Return why the model must go without tools, if it must, and record that as a refusal, once."""
        if self.tools_exhausted and not self._has_refused_tools:
            self._has_refused_tools = True
            self.record_refusal("tools", f"{self.tools_exhausted} The model went without.", kind="limit")
        return self.tools_exhausted

    def close(self, status: int) -> None:
        if self._closed:
            return
        self._closed = True
        telemetry, team, seconds = self._telemetry, self._team, time.monotonic() - self._started
        if self._held:
            telemetry.limiter.release(self._held)
        model = self._model_label(worked=status < 400)
        self._counts(model)["requests"] += 1
        telemetry.metrics.running_requests[team] -= 1
        telemetry.metrics.requests[team, self._endpoint, status] += 1
        telemetry.metrics.request_seconds[self._endpoint].append(seconds)
        totals = {
            "team": team,
            "status": status,
            "ms": _ms(seconds),
            "rounds": self._rounds,
            "tool_calls": self._tool_calls,
            "refusals": self._refusals,
            "input_tokens": self._input,
            "output_tokens": self._output,
            "spend": self.spend,
            "spend_complete": self.spend_complete,
        }
        is_of_note = self._rounds or self._tool_calls or self._refusals or status >= 400
        telemetry.record_request(self._identified(totals), self._details if is_of_note else None)
        if self._trace:
            who = {"seekgate.team": team, **{f"seekgate.{name}": value for name, value in self._ids.items()}}
            self._trace.end(status, {**who, "gen_ai.request.model": model})

    async def _enter(self, rules: list[LimitRule], budget: list[LimitRule]) -> None:
        limiter = self._telemetry.limiter
        budget_claim = limiter.claim(budget) if budget else None
        reached = await self._claim_slots(rules) if rules else None
        if reached and reached.rule.name == "concurrent_requests":
            # A client's last request may have ended on another worker, whose release is on its way.
            await asyncio.sleep(_SLOT_GRACE_SECONDS)
            reached = await self._claim_slots(rules)
        if reached:
            if self._user_name:
                is_real = bool(reached.rule.user)  # who has used up a limit was admitted by some worker
                self._user_label = self._telemetry.user_label(
                    self._team, self._user_name, is_admitted=is_real
                )
            self.record_refusal(reached.rule.name, reached.rule.message(), kind="limit")
            message = f"{reached.rule.message()}. Try again in {reached.wait}."
            raise ApiError(
                429, "rate_limit_exceeded", message, headers={"Retry-After": str(reached.retry_after)}
            )
        if budget_claim and (spent := await budget_claim):
            self.tools_exhausted = f"{spent.rule.message()}."

    async def _claim_slots(self, rules: list[LimitRule]) -> LimitReached | None:
        claim = self._telemetry.limiter.claim(rules)
        try:
            return await claim
        finally:  # a request can be cancelled just after its claim was granted
            if claim.done() and not claim.cancelled() and claim.result() is None:
                self._held = rules

    def _add_step(self, step: dict[str, Any]) -> None:
        self._steps.append(step)
        if self.on_step:
            self.on_step(step)

    def _audit_step(self, kind: str, fields: dict[str, Any]) -> None:
        fields["start_ms"] = self.elapsed_ms()
        if self._telemetry.settings.audit:
            self._telemetry.audit(kind, self._team, self._identified(fields))
        if self.on_step:
            self.on_step({"kind": kind, **fields})

    def _rules(self, wanted: tuple[tuple[LimitName, int], ...]) -> list[LimitRule]:
        return rules_for(wanted, self._limits, self._scope, self.user)

    def _counts(self, model: str, tool: str = "", provider: str = "") -> dict[str, int]:
        return self._telemetry.ledger.usage[
            self._team, model, tool, provider, self._user_label, self.key_id or ""
        ]

    def _add_usage(self, name: LimitName, amount: int) -> None:
        """Count usage, even for an unlimited team, so that a limit added later starts from the true total."""
        limiter, per_user = self._telemetry.limiter, self._limits.per_user
        limiter.add_usage(name, self._scope, None, amount)
        if self.user and per_user and getattr(per_user, name) is not None:
            limiter.add_usage(name, self._scope, self.user, amount)
            limiter.send_soon()
        elif getattr(self._limits, name) is not None:
            limiter.send_soon()

    def _book_round(
        self, model: str, usage: TokenUsage, price: ModelPrice | None, step: dict[str, Any]
    ) -> None:
        metrics, team, counts, tokens = self._telemetry.metrics, self._team, self._counts(model), usage.total
        self.usages.append(usage)
        self._input += usage.input
        self._output += usage.output
        step["input_tokens"], step["output_tokens"] = usage.input, usage.output
        counts["input_tokens"] += usage.input
        counts["output_tokens"] += usage.output
        metrics.tokens[team, model, "input"] += usage.input
        metrics.tokens[team, model, "output"] += usage.output
        for part, count in (
            ("cached_tokens", usage.cached),
            ("cache_write_tokens", usage.cache_written),
            ("reasoning_tokens", usage.reasoning),
        ):
            if count:
                step[part] = count
                counts[part] += count
                metrics.token_parts[team, model, part.removesuffix("_tokens")] += count
        if usage.is_estimated:
            step["estimated"] = True
        self._add_usage("tokens_per_day", tokens)
        if price and (tokens or price.is_free):
            nanos = round(price.cost(usage) * NANOS)
            self._nanos += nanos
            step["spend"] = nanos / NANOS
            counts["priced_tokens"] += tokens
            counts["model_spend"] += nanos
            metrics.model_spend_dollars[team, model] += nanos / NANOS
            self._add_usage("spend_per_month", -(-nanos * MICROS // NANOS))  # rounded up, so none is free
            return
        self.spend_complete, step["spend"] = False, None
        if tokens:
            metrics.unpriced_tokens[team, model] += tokens
        else:
            counts["unpriced_rounds"] += 1
            metrics.unpriced_calls[team, model, ""] += 1
        if self._limits.limits_spend:
            self._telemetry.warn_of_missing_price(model)

    def _book_call(self, model: str, tool: Tool, result: ToolResult) -> dict[str, Any]:
        """Book each provider's part of a call, and return the audit record's fields on its spend."""
        metrics, team, total = self._telemetry.metrics, self._team, 0
        unpriced = [
            each.provider for each in result.attempts if not each.is_priced and each.outcome in BILLED
        ]
        if tool.traits.paid and result.was_run and not (result.retry_safe or unpriced or result.cost):
            unpriced = [result.attempts[-1].provider if result.attempts else ""]
        for attempt in result.attempts:
            counts = self._counts(model, tool.name, attempt.provider)
            counts["provider_calls"] += 1
            metrics.provider_calls[attempt.provider, attempt.outcome] += 1
            metrics.provider_call_seconds[attempt.provider].append(attempt.seconds)
            if attempt.cost:
                total += (micros := round(attempt.cost * MICROS))
                counts["spend"] += micros
                metrics.spend_dollars[team, attempt.provider] += attempt.cost
        for provider in unpriced:
            self.spend_complete = False
            self._counts(model, tool.name, provider)["unpriced_calls"] += 1
            metrics.unpriced_calls[team, "", provider] += 1
        if total:
            self._add_usage("search_spend_per_month", total)
            self._add_usage("spend_per_month", total)
        self._nanos += (nanos := total * NANOS // MICROS)
        return {"spend": known_spend(nanos, not unpriced), "spend_complete": not unpriced}

    def _audit_call(
        self,
        tool: Tool,
        arguments: Mapping[str, Any],
        result: ToolResult,
        seconds: float,
        spend: Mapping[str, Any],
    ) -> None:
        scrubber, is_private = self._telemetry.scrubber, tool.traits.private or result.private
        attempts: list[dict[str, Any]] = []
        fields = {
            "tool": tool.name,
            "status": result.status,
            "start_ms": self._start_ms(seconds),
            "ms": _ms(seconds),
            **spend,
            "cached": result.cached,
            "sources": len(result.sources),
            "attempts": attempts,
        }
        for each in result.attempts:
            attempts.append({"provider": each.provider, "outcome": each.outcome, "ms": _ms(each.seconds)})
            if each.detail and each.outcome not in ANSWERED:
                attempts[-1]["error"] = self._message(each.detail, arguments.values())
        if error := result.error:  # a private tool's message may hold what its result would
            fields["error"] = error.code if is_private else self._message(error.message, arguments.values())
        if self._records_calls:
            fields["arguments"] = self._scrubbed(arguments)
            if not is_private:
                fields["result"] = scrubber.content(result.text, _MAX_CONTENT)
        self._telemetry.audit("tool_call", self._team, self._identified(fields))

    def _scrubbed(self, arguments: Mapping[str, Any]) -> dict[str, str]:
        scrubber = self._telemetry.scrubber
        return {
            scrubber.name(key): scrubber.content(str(value), _MAX_CONTENT)
            for key, value in list(arguments.items())[:_MAX_ARGUMENTS]
        }

    @property
    def _records_calls(self) -> bool:
        return self._telemetry.settings.audit_content if self.audit_content is None else self.audit_content

    def _message(self, text: str, arguments: Iterable[object] = ()) -> str:
        """Return a failure's message, with what it quotes only if content is recorded."""
        if not self._records_calls:
            text = without_echo(without_content(text, arguments), self.prompt())
        return self._telemetry.scrubber.content(text, _MAX_CONTENT)

    def _identified(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            **self._ids,
            "user": self._user_name or None,
            "key_id": self.key_id,
            "endpoint": self._endpoint,
            "model": self._telemetry.scrubber.name(self.model),
            **fields,
        }

    def _model_label(self, worked: bool) -> str:
        return self._telemetry.model_labels.of(self._team, self._telemetry.scrubber.name(self.model), worked)

    def _start_ms(self, seconds_ago: float) -> float:
        return _ms(max(0, time.monotonic() - seconds_ago - self._started))


def _ms(seconds: float) -> float:
    return int(seconds * 10_000) / 10
