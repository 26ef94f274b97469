// Light, dark, or as the system has it.

import { h } from "./dom.js";
import { icon } from "./icons.js";

const KEY = "seekgate.theme";
const THEMES = ["system", "light", "dark"];

export function applyTheme() {
  document.documentElement.dataset.theme = current();
}

export function themeButton() {
  const label = h("span", `Theme: ${current()}`);
  function next() {
    localStorage.setItem(KEY, THEMES[(THEMES.indexOf(current()) + 1) % THEMES.length]);
    label.textContent = `Theme: ${current()}`;
    applyTheme();
  }
  return h("button.quiet", { onclick: next }, icon("theme"), label);
}

function current() {
  return localStorage.getItem(KEY) ?? THEMES[0];
}
