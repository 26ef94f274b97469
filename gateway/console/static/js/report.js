// A view's body that is drawn from an endpoint: its loading and error states, and keeping it fresh.

import { fill, h } from "./dom.js";
import { emptyState } from "./parts.js";

const STORE_ADVICE = " Chats still work, and this view returns when the store does.";

/** `load()` fetches the data, and `draw(data)` gives its nodes. */
export function report(load, draw, everySeconds = 10) {
  const node = h("div.report", skeleton());
  let latest = 0;
  let drawn = null;
  let timer;

  async function refresh() {
    const mine = ++latest;
    clearTimeout(timer);
    node.setAttribute("aria-busy", "true");
    const outcome = await load().then(
      (data) => ({ data }),
      (error) => ({ error, message: error.message }),
    );
    if (mine !== latest) return;
    const fingerprint = JSON.stringify(outcome);
    if (fingerprint !== drawn)
      fill(node, outcome.error ? failure(outcome.error, refresh) : draw(outcome.data));
    drawn = fingerprint;
    node.removeAttribute("aria-busy");
    timer = setTimeout(refreshIfIdle, everySeconds * 1000);
  }

  function refreshIfIdle() {
    if (!node.isConnected) return;
    if (document.hidden || isInUse(node)) timer = setTimeout(refreshIfIdle, everySeconds * 1000);
    else refresh();
  }

  return { node, refresh };
}

/** Drawing again would take away the reader's focus or selection. */
function isInUse(node) {
  return node.querySelector(":focus-visible") !== null || !getSelection().isCollapsed;
}

function skeleton() {
  return h("div.skeleton", { role: "status", "aria-label": "Loading" }, h("div"), h("div"), h("div"));
}

function failure(error, retry) {
  const isStore = error.code === "store_down";
  const state = emptyState(
    "warning",
    isStore ? "The store is down" : "This view could not be loaded",
    error.message + (isStore ? STORE_ADVICE : ""),
    h("button", { onclick: retry }, "Try again"),
  );
  return h("div", { role: "alert", "data-tone": "bad" }, state);
}
