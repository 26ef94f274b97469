// Labelled form controls. Each is the browser's own, so the keyboard works as it does anywhere.

import { h } from "./dom.js";

export function field(label, control) {
  control.setAttribute("aria-label", label);
  return h("label.field", h("span", label), control);
}

export function options(names) {
  return names.map((name) => h("option", { value: name }, name));
}

/** `none` labels a first option whose value is empty. */
export function select(names, onchange, none) {
  return h("select", { onchange }, none && h("option", { value: "" }, none), options(names));
}

export function textInput(properties) {
  return h("input", { type: "text", autocomplete: "off", spellcheck: "false", ...properties });
}

/** Radio buttons in a row. `labels` is by value. */
export function segments(label, labels, chosen, onchange) {
  const buttons = Object.entries(labels).map(([value, text]) =>
    h("label", h("input", { type: "radio", name: label, value, checked: value === chosen }), h("span", text)),
  );
  const group = h("div.segments", { role: "radiogroup", onchange }, buttons);
  group.setAttribute("aria-label", label);
  return {
    node: h("div.field", h("span", label), group),
    get value() {
      return group.querySelector(":checked").value;
    },
  };
}
