// Chatting as a team.

import { chat } from "../api.js";
import { fill, h } from "../dom.js";
import { emptyState, heading, noTeams } from "../parts.js";
import { persona } from "../persona.js";
import { Turn } from "../turn.js";

const ABOUT = "Chat as a team, under its policy and limits, and watch the loop run.";
const EXAMPLES = ["What is new in the latest Python release?", "What is the weather in Oslo this weekend?"];
const FOLLOW_WITHIN_PX = 120;

export function playground(overview) {
  if (!overview.teams.length || !overview.models.length) {
    const lack = overview.teams.length ? noModels() : noTeams();
    return { node: h("div.view", heading("Playground", ABOUT), lack), refresh() {} };
  }
  const who = persona(overview, startOver);
  const turns = h("div.turns");
  const input = h("textarea", { rows: 1, placeholder: "Ask a question", "aria-label": "Message", onkeydown });
  const button = h("button.primary", "Send");
  let history = [];
  let running = null;

  function startOver() {
    running?.abort();
    history = [];
    fill(turns, welcome(ask));
  }

  function onkeydown(event) {
    if (event.key === "Escape") running?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) button.click();
  }

  function onsubmit(event) {
    event.preventDefault();
    const question = input.value.trim();
    if (running) return running.abort();
    input.value = "";
    if (question) ask(question);
  }

  async function ask(question) {
    const turn = new Turn(question);
    const messages = [...history, { role: "user", content: question }];
    const controller = new AbortController();
    const { signal } = controller;
    running = controller;
    turns.querySelector(".empty")?.remove();
    turns.append(turn.node);
    button.textContent = "Stop";
    input.focus();
    scrollToEnd();
    try {
      for await (const event of chat({ ...(await who.chosen()), messages }, signal)) {
        signal.throwIfAborted();
        if (turns.isConnected && isNearEnd()) requestAnimationFrame(() => setTimeout(scrollToEnd));
        turn.add(event);
        if (event.type === "done" && event.text)
          history = [...messages, { role: "assistant", content: event.text }];
      }
    } catch (error) {
      if (signal.aborted) turn.stop();
      else turn.fail(error);
    }
    if (running !== controller) return; // a new chat has begun
    running = null;
    button.textContent = "Send";
  }

  startOver();
  const composer = h("form.composer", { onsubmit }, h("div.card", input, who.tools, button));
  const top = heading("Playground", ABOUT, who.fields, h("button", { onclick: startOver }, "New chat"));
  return { node: h("div.view.playground", top, turns, composer), refresh: who.refresh };
}

function welcome(ask) {
  return emptyState(
    "playground",
    "Ask something that needs the web",
    "Each round, call and provider appears as it happens. These are real requests: they count towards the team's usage.",
    h(
      "div.examples",
      EXAMPLES.map((text) => h("button", { onclick: () => ask(text) }, text)),
    ),
  );
}

function noModels() {
  return emptyState("model", "No models", [
    "Add one under ",
    h("code", "models"),
    " in the config, and reload this page.",
  ]);
}

function isNearEnd() {
  return document.documentElement.scrollHeight - innerHeight - scrollY < FOLLOW_WITHIN_PX;
}

function scrollToEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}
