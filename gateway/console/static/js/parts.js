// Pieces that several views show.

import { h } from "./dom.js";
import { duration, words } from "./format.js";
import { icon } from "./icons.js";

const TONES = {
  ok: "good",
  degraded: "warn",
  empty: "plain",
  cancelled: "plain",
  resting: "warn",
  refused: "warn",
  invalid: "warn",
};

/** Of a tool's status or an attempt's outcome. */
export const toneOf = (outcome) => TONES[outcome] ?? "bad";

export function heading(title, about, ...controls) {
  return h("header.heading", h("div", h("h1", title), h("p", about)), h("div.toolbar", controls));
}

export function badge(tone, ...children) {
  return h("span.badge", { "data-tone": tone }, children);
}

export function notice(tone, ...children) {
  const isBad = tone === "bad";
  const properties = { "data-tone": tone, role: isBad ? "alert" : null };
  return h("div.notice", properties, icon(tone === "plain" ? "info" : "warning"), h("p", children));
}

export function emptyState(iconName, title, text, ...actions) {
  return h("div.empty", icon(iconName), h("h2", title), h("p", text), actions);
}

export function noTeams() {
  return emptyState("policy", "No teams", [
    "Add one with ",
    h("code", "seekgate keys make --team NAME"),
    ".",
  ]);
}

export function facts(entries) {
  return h(
    "dl.facts",
    entries.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

/** It can take focus, so that the arrow keys scroll it in a narrow window. */
export function table(label, headings, rows) {
  const head = h(
    "thead",
    h(
      "tr",
      headings.map((each) => h("th", { scope: "col" }, each)),
    ),
  );
  return h(
    "div.card.table",
    { role: "region", "aria-label": label, tabindex: 0 },
    h("table", head, h("tbody", rows)),
  );
}

/** The providers that a call tried, in order. */
export function attempts({ cached, resting = [], attempts: tried }) {
  return h(
    "div.badges",
    cached && badge("accent", "cache hit"),
    resting.map((provider) => badge("warn", h("b", provider), " skipped, resting")),
    tried.map(({ provider, outcome, ms }) =>
      badge(toneOf(outcome), h("b", provider), ` ${words(outcome)} · ${duration(ms)}`),
    ),
  );
}
