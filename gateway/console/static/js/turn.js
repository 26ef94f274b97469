// A question, its answer as it streams, and the timeline beside them.

import { fill, h, link, webUrl } from "./dom.js";
import { markdown } from "./markdown.js";
import { badge, notice } from "./parts.js";
import { Timeline } from "./timeline.js";

const CUT_SHORT = {
  length: "The model ran out of tokens.",
  content_filter: "The model's content filter ended the answer.",
};

export class Turn {
  #timeline = new Timeline();
  #thoughts = h("p");
  #reasoning = h("details.reasoning", { hidden: true }, h("summary", "Reasoning"), this.#thoughts);
  #answer = h("div.answer", { "aria-busy": "true", "aria-live": "polite" });
  #notices = h("div.notices");
  #sourceList = h("div");
  #sources = new Map();
  #text = "";
  #frame = null;

  constructor(question) {
    const talk = h("div.talk", this.#reasoning, this.#answer, this.#notices, this.#sourceList);
    this.node = h("article.turn", h("h2.question", question), this.#timeline.node, talk);
  }

  add(event) {
    this.#timeline.add(event);
    if (event.type === "text") this.#say(event);
    if (event.type === "result") this.#listSources(event.sources);
    if (event.type === "done") this.#finish(event);
  }

  fail(error) {
    this.#timeline.abandon("bad", "failed");
    this.#end([notice("bad", error.message)]);
  }

  stop() {
    this.#timeline.abandon("warn", "stopped");
    this.#end([notice("plain", "Stopped. This turn is left out of the chat's history.")]);
  }

  #say({ text, reasoning }) {
    this.#text += text;
    if (reasoning) {
      this.#reasoning.hidden = false;
      this.#thoughts.append(reasoning);
    }
    this.#frame ??= requestAnimationFrame(() => this.#drawAnswer());
  }

  #drawAnswer() {
    cancelAnimationFrame(this.#frame);
    this.#frame = null;
    fill(this.#answer, markdown(this.#text));
  }

  #finish({ cited, notes, finish_reason: reason }) {
    this.#listSources(cited.map((source) => ({ ...source, isCited: true })));
    const silence = !this.#text.trim() && "The model gave no answer.";
    this.#end([...notes, CUT_SHORT[reason], silence].filter(Boolean).map((note) => notice("warn", note)));
  }

  #end(notices) {
    this.#drawAnswer();
    this.#answer.removeAttribute("aria-busy");
    fill(this.#notices, notices);
  }

  #listSources(sources) {
    for (const source of sources) this.#sources.set(source.url, source);
    const items = [...this.#sources.values()].map(({ url, title, isCited }) =>
      h(
        "li",
        link(url, title || url),
        h("span.host", webUrl(url)?.host),
        isCited && badge("accent", "cited"),
      ),
    );
    fill(this.#sourceList, items.length > 0 && h("section.sources", h("h3", "Sources"), h("ol", items)));
  }
}
