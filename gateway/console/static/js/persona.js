// The playground's choice of team, model and end user, and the tools that follow from it.

import { get } from "./api.js";
import { field, options, select, textInput } from "./controls.js";
import { fill, h } from "./dom.js";
import { badge } from "./parts.js";

export function persona(overview, onTeamChange) {
  // A pattern passes through names that its upstream may not list, so those must be typed.
  const hasPatterns = overview.models.some((name) => name.includes("*"));
  const names = hasPatterns ? h("datalist", { id: "model-names" }) : select([], showTools);
  const model = hasPatterns ? textInput({ list: names.id, oninput: showTools }) : names;
  const team = select(overview.teams, () => {
    onTeamChange();
    refresh();
  });
  const user = textInput({ placeholder: "optional", size: 10 });
  const tools = h("div.badges.granted");
  let models = [];
  let loading;

  function refresh() {
    const asked = team.value;
    loading = get("models", { team: asked }).then(
      (data) => asked === team.value && showModels(data.models),
      (error) => fill(tools, error.message),
    );
  }

  function showModels(listed) {
    const chosen = model.value;
    models = listed;
    fill(names, options(models.map(({ name }) => name)));
    const stays = models.some(({ name }) => name === chosen) || (hasPatterns && chosen);
    model.value = stays ? chosen : (models[0]?.name ?? "");
    showTools();
  }

  function showTools() {
    const granted = models.find(({ name }) => name === model.value)?.tools;
    if (!granted) fill(tools, models.length || hasPatterns ? null : "This team may use none of the models.");
    else if (granted.length)
      fill(
        tools,
        granted.map((tool) => badge("plain", tool)),
      );
    else
      fill(
        tools,
        h("span", "No web tools with this team and model. ", h("a", { href: "#policy" }, "See why")),
      );
  }

  async function chosen() {
    await loading;
    return { team: team.value, model: model.value.trim(), user: user.value.trim() };
  }

  const fields = [field("Team", team), field("Model", model), hasPatterns && names, field("End user", user)];
  return { fields, tools, refresh, chosen };
}
