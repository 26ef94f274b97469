// The Markdown that models write, as elements. HTML stays text, and an image becomes a link to it.

import { h, link } from "./dom.js";

const MAX_DEPTH = 8;
const FENCE = /^\s*(```|~~~)/;
const HEADING = /^#{1,6} +/;
const RULE = /^ {0,3}(---+|\*\*\*+|___+)\s*$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const DIVIDER = /^(?=.*\|)[ |:]*-[ |:-]*$/;

// Every repeat is bounded or stops at the next opener, so that unclosed marks cost linear time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /`(?<code>[^`\n]+)`/,
    /!?\[(?<label>(?:\\.|[^[\]\\\n]|\[[^[\]\n]*\]){0,500})\]\(<?(?<target>(?:[^\s()<>]|\([^\s()]*\)){1,2000})>?(?: "[^"\n]*")?\)/,
    /\*\*(?<strong>\S.{0,1000}?)\*\*(?!\*)/,
    /\*(?<emphasis>[^\s*][^*\n]*)(?<!\s)\*/,
    /\b_(?<underscored>[^\s_][^_\n]*)_\b/,
    /(?<bare>https?:\/\/(?:[^\s<>()]|\([^\s<>()]*\)){1,2000}(?<![.,;:!?'"*\]]))/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

export function markdown(text) {
  return blocks(text.split(/\r?\n/), 0);
}

function blocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", lines.join("\n"))];
  const nodes = [];
  let at = 0;
  const peek = (ahead = 0) => lines[at + ahead] ?? "";
  const next = () => lines[at++];
  function takeWhile(test) {
    const first = at;
    while (at < lines.length && test(lines[at])) at++;
    return lines.slice(first, at);
  }
  while (at < lines.length) {
    if (peek().trim()) nodes.push(block({ peek, next, takeWhile }, depth));
    else next();
  }
  return nodes;
}

function block(reader, depth) {
  const line = reader.peek();
  if (FENCE.test(line)) return fenced(reader);
  if (HEADING.test(line)) return h("h3", inline(reader.next().replace(HEADING, "")));
  if (RULE.test(line)) return rule(reader);
  if (QUOTE.test(line)) return quotation(reader, depth);
  if (ITEM.test(line)) return list(reader, depth);
  if (startsTable(reader)) return table(reader);
  const continues = (each) =>
    each.trim() &&
    !startsTable(reader) &&
    ![FENCE, HEADING, RULE, QUOTE, ITEM].some((mark) => mark.test(each));
  return h("p", inline([reader.next(), ...reader.takeWhile(continues)].join("\n")));
}

function rule(reader) {
  reader.next();
  return h("hr");
}

function fenced(reader) {
  const [, fence] = FENCE.exec(reader.next());
  const code = reader.takeWhile((line) => line.trim() !== fence);
  reader.next();
  return h("pre", { tabindex: 0 }, code.join("\n"));
}

function quotation(reader, depth) {
  const lines = reader.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return h("blockquote", blocks(lines, depth + 1));
}

function list(reader, depth) {
  const [, start] = ITEM.exec(reader.peek());
  const items = [];
  let marker;
  while ((marker = ITEM.exec(reader.peek())) && !marker[1] === !start) {
    const width = marker[0].length;
    const first = reader.next().slice(width);
    const least = indent(marker[0]) + 2;
    const rest = reader.takeWhile((line) => !line.trim() || indent(line) >= least);
    const unindented = rest.map((line) => line.slice(Math.min(width, indent(line))));
    items.push(h("li", blocks([first, ...unindented], depth + 1)));
  }
  return start ? h("ol", { start }, items) : h("ul", items);
}

function indent(line) {
  return line.length - line.trimStart().length;
}

function startsTable(reader) {
  return reader.peek().includes("|") && DIVIDER.test(reader.peek(1));
}

function table(reader) {
  const row = (tag, line) =>
    h(
      "tr",
      line
        .trim()
        .replace(/^\||\|$/g, "")
        .split(/(?<!\\)\|/)
        .map((cell) => h(tag, inline(cell.trim()))),
    );
  const head = row("th", reader.next());
  reader.next();
  const body = reader.takeWhile((line) => line.includes("|")).map((line) => row("td", line));
  return h("div.table", { tabindex: 0 }, h("table", h("thead", head), h("tbody", body)));
}

function inline(text, inLink = false) {
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.push(text.slice(end, match.index), marked(match, inLink));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

function marked(match, inLink) {
  const { escaped, code, label, target, strong, emphasis, underscored, bare } = match.groups;
  if (escaped) return escaped;
  if (code) return h("code", code);
  if (strong) return h("strong", inline(strong, inLink));
  if (emphasis || underscored) return h("em", inline(emphasis ?? underscored, inLink));
  if (inLink) return match[0];
  return bare ? link(bare, bare) : link(target, label ? inline(label, true) : target);
}
