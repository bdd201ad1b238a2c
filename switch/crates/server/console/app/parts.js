// The small pieces that views are made of.

/** @import { Attributes, Child, Sketch } from "./dom.js" */
/** @import { Resource } from "./resource.js" */
/** @import { Right } from "../types.js" */
import { may } from "./api.js";
import { h } from "./dom.js";
import { feed, now } from "./feed.js";
import { clock, day, moment } from "./format.js";
import { address, amended, here } from "./place.js";
import { visible } from "./text.js";

/** @type {(selector: string, title: Child, tools: Child, ...body: Child[]) => Sketch} */
export const panel = (selector, title, tools, ...body) =>
  h(`section.panel${selector}`, {}, h("header", {}, h("h2", {}, title), h("div.tools", {}, tools)), body);

/** @type {(label: string, value: Child, note: Child, tone?: string, href?: string) => Sketch} */
export const tile = (label, value, note, tone = "", href = undefined) =>
  h(
    `${href ? "a" : "div"}.tile.${tone}`,
    { href },
    h("h2", {}, label),
    h("strong", {}, value),
    h("p", {}, note),
  );

/** @type {(tone: string, label?: string) => Sketch} */
export const badge = (tone, label = tone) => h(`span.badge.${tone}`, {}, label);

/** @param {Child} words */
export const empty = (words) => h("p.empty", {}, words);

/** @param {string | null | undefined} name */
export const linkTo = (name) => name && h("a.name", { href: address("link", { name }) }, visible(name));

/**
 * The time alone if it is today's.
 * @param {string} time
 */
export const when = (time) =>
  h(
    "time",
    { datetime: time, title: `${moment(time)} UTC` },
    day(time) === day(now()) ? clock(time) : moment(time),
  );

/** @param {[string, Child][]} rows Those without a value are left out. */
export function facts(rows) {
  const known = rows.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    known.map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]),
  );
}

/**
 * @template Row
 * @typedef {{ title: Child, cell: (row: Row) => Child, style?: string }} Column
 */

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => Attributes} [attributes]
 * @param {(row: Row) => string} [tone]
 */
export function table(columns, rows, attributes = () => ({}), tone = () => "") {
  const heads = columns.map(({ title, style = "" }) => h(`th.${style}`, { scope: "col" }, title));
  const cells = (/** @type {Row} */ row) =>
    columns.map(({ cell, style = "" }) => h(`td.${style}`, {}, cell(row)));
  const body = rows.map((row) => h(`tr.${tone(row)}`, attributes(row), cells(row)));
  return h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, heads)), h("tbody", {}, body)));
}

/**
 * Draws a resource once it is there, and until then says why it is not.
 * @template T
 * @param {Resource<T>} resource
 * @param {(value: T) => Child} draw
 */
export function loaded({ value, error }, draw) {
  if (error !== undefined) return h("p.error", { role: "alert" }, visible(error));
  return value === undefined ? h("p.empty", { "aria-busy": "true" }, "Loading…") : draw(value);
}

/** @param {string | null | undefined} next The cursor of the following page. */
export function pager(next) {
  const isFirst = !here().query.after;
  if (isFirst && !next) return null;
  return h(
    "footer",
    {},
    !isFirst && h("a", { href: amended({ after: null }) }, "First page"),
    next && h("a", { href: amended({ after: next }) }, "Next page"),
  );
}

/** @type {(label: string, attributes: Attributes) => Sketch} */
export const field = (label, attributes) =>
  h(
    "label",
    {},
    h("span", {}, label),
    h("input", { autocomplete: "off", spellcheck: "false", ...attributes }),
  );

/** @type {(label: string, name: string, options: [value: string, label: string][], chosen?: string) => Sketch} */
export function choice(label, name, options, chosen) {
  const items = options.map(([value, text]) => h("option", { value, selected: value === chosen }, text));
  return h("label", {}, h("span", {}, label), h("select", { name }, items));
}

/** What a field with `list: "link-names"` suggests. */
export function linkNames() {
  const options = feed.status?.links.map(({ name }) => h("option", { value: name }));
  return h("datalist", { id: "link-names" }, options);
}

/** @param {Right} right */
export const lacking = (right) => (may(right) ? undefined : `This token lacks the right “${right}”.`);

/**
 * A button that changes the switch.
 * @param {string} label
 * @param {() => unknown} onclick
 * @param {{ isDangerous?: boolean, obstacle?: string | false }} options The obstacle says why it cannot be used now.
 */
export function command(label, onclick, { isDangerous = false, obstacle } = {}) {
  const title = lacking("operate") ?? obstacle;
  return h(
    isDangerous ? "button.danger" : "button",
    { type: "button", onclick, title, disabled: Boolean(title) },
    label,
  );
}
