// The grid of teams by tools.

import { get } from "../api.js";
import { field, select, textInput } from "../controls.js";
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { heading, noTeams, notice, table } from "../parts.js";
import { report } from "../report.js";

const VERDICTS = {
  granted: ["good", "yes", "Granted"],
  passes: ["good", "yes", "Passes"],
  not_granted: ["plain", "neither", "Not granted"],
  denied: ["bad", "no", "Denied"],
};

export function policy(overview) {
  const body = report(() => get("policy", { model: model.value, tool: tool.value }), draw);
  const model = select(overview.models, body.refresh, "None (REST and MCP)");
  const tool = textInput({ placeholder: "shell_exec", maxlength: 200, size: 16, oninput: body.refresh });
  model.value = overview.models[0] ?? "";
  const about = "Which tools each team gets, and the rule that decides.";
  const top = heading("Policy", about, field("Model", model), field("Try a client's tool", tool));
  return { node: h("div.view.policy", top, body.node), refresh: body.refresh };
}

function draw({ tools, client_tool: brought, teams, unavailable }) {
  if (!teams.length) return noTeams();
  const headings = ["Team", ...[...tools, brought].filter(Boolean).map(toolName)];
  return [
    table("Tools by team", headings, teams.map(row)),
    unavailable.length > 0 &&
      notice("plain", `Not set up on this gateway, and so given to nobody: ${unavailable.join(", ")}.`),
  ];
}

/** It may wrap after an underscore. */
function toolName(name) {
  return h(
    "code",
    name.split(/(?<=_)/).map((part) => [part, h("wbr")]),
  );
}

function row({ name, models, may_use_model: mayUse, cells }) {
  const team = h(
    "th",
    { scope: "row" },
    name,
    h("small", models ? models.join(", ") || "no model" : "any model"),
  );
  const barred = h(
    "td",
    { colspan: cells.length },
    verdict("denied", "the team's models list leaves this model out"),
  );
  return h("tr", team, mayUse ? cells.map((cell) => h("td", verdict(cell.verdict, cell.rule))) : barred);
}

function verdict(name, rule) {
  const [tone, iconName, label] = VERDICTS[name];
  return h("div.verdict", { "data-tone": tone }, h("b", icon(iconName), label), h("small", rule));
}
