// The filter that queues, intercept and archive share. Its fields go by the API's names, in the address too.

import { may } from "../api.js";
import { h, submitted } from "../dom.js";
import { words } from "../format.js";
import { PRIORITIES } from "../health.js";
import { choice, field, lacking } from "../parts.js";
import { address, here } from "../place.js";
import { visit } from "../resource.js";
import { REASONS } from "./reasons.js";

/** @typedef {Record<string, string>} Filter */

const TIME = "2h, 2026-07-01 14:05";

/** @type {Record<string, { label: string, hint?: string, isWide?: boolean, list?: string, options?: readonly string[] }>} */
const FIELDS = {
  addressee: { label: "Addressee", hint: "LHRKKBA" },
  origin: { label: "Origin", hint: "JFK*" },
  text: { label: "Text", hint: "BA117", isWide: true },
  type: { label: "Type", hint: "MVT" },
  from: { label: "From link", list: "link-names" },
  link: { label: "To link", list: "link-names" },
  priority: { label: "Priority", options: PRIORITIES },
  reason: { label: "Reason", options: Object.keys(REASONS) },
  since: { label: "Since (UTC)", hint: TIME, isWide: true },
  until: { label: "Until (UTC)", hint: TIME, isWide: true },
  id: { label: "ID" },
};

/**
 * Those of `query`'s parameters that filter.
 * @returns {Filter}
 */
export function filterOf(query = here().query) {
  const given = Object.entries(query).filter(
    ([name, value]) => Object.hasOwn(FIELDS, name) && value.trim() !== "",
  );
  return Object.fromEntries(given);
}

/** @param {Filter} filter */
export const describe = (filter) =>
  Object.entries(filter)
    .map(([name, value]) => `${name} ${value}`)
    .join(", ");

/** @param {string[]} unused Fields that mean nothing here. One that the address sets is shown all the same. */
export function filterForm(unused) {
  const filter = filterOf();
  const offered = Object.entries(FIELDS).filter(([name]) => name in filter || !unused.includes(name));
  const fields = offered.map(([name, { label, hint, isWide, list, options }]) => {
    const value = filter[name];
    if (options) {
      const values = new Set([...options, ...(value ? [value] : [])]);
      return choice(
        label,
        name,
        [
          ["", "any"],
          ...[...values].map((option) => /** @type {[string, string]} */ ([option, words(option)])),
        ],
        value,
      );
    }
    const isBarred = name === "text" && !may("read");
    const barred = isBarred && { disabled: true, placeholder: "needs “read”", title: lacking("read") };
    return field(label, { name, value, list, placeholder: hint, class: isWide && "wide", ...barred });
  });
  const search = (/** @type {Filter} */ typed) => visit(address(here().view, filterOf(typed)));
  return h(
    "form.panel.filter",
    { role: "search", key: JSON.stringify(filter), onsubmit: submitted(search) },
    fields,
    h("div.tools", {}, h("button.primary", {}, "Search"), h("a", { href: address(here().view) }, "Clear")),
  );
}
