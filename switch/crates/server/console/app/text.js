// Shows text that peers or operators wrote. A character that would be invisible, or would reorder its neighbours,
// is shown by its name.

import { h } from "./dom.js";

const UNSEEN = /((?!\n)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}])/u;

/** @type {Record<string, string>} */
const NAMES = { "\x01": "SOH", "\x02": "STX", "\x03": "ETX", "\t": "TAB", "\x1f": "US", "\x1b": "ESC" };

/** @param {string} text */
export function visible(text) {
  const parts = text.replace(/\r*\n|\r/g, "\n").split(UNSEEN);
  return parts.map((part, index) => (index % 2 === 0 ? part : h("span.control", nameOf(part))));
}

/** @param {string} character */
function nameOf(character) {
  return NAMES[character] ?? `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;
}
