// What views read from the API. A view just names what it needs, each time that it is drawn: the first mention
// fetches it, and what a drawing no longer mentions is forgotten, passenger text included.

import { explain, get } from "./api.js";
import { redraw } from "./dom.js";

/**
 * @template T
 * @typedef {{ value?: T, error?: string }} Resource Has neither until the first answer.
 */

/** @type {Map<string, { result: Resource<any>, version: string, isBusy: boolean, isUsed: boolean }>} */
const entries = new Map();
let generation = 0;

/**
 * @param {string} path
 * @param {unknown} [version] It is fetched again when this changes. The old value shows meanwhile.
 * @returns {Resource<any>}
 */
export function resource(path, version) {
  const entry = entries.get(path) ?? { result: {}, version: "", isBusy: false, isUsed: true };
  entries.set(path, entry);
  entry.isUsed = true;
  const wanted = `${generation} ${version}`;
  if (entry.version !== wanted && !entry.isBusy) {
    Object.assign(entry, { version: wanted, isBusy: true });
    get(path)
      .then(
        (value) => ({ value }),
        (error) => ({ error: explain(error) }),
      )
      .then((result) => {
        Object.assign(entry, { result, isBusy: false });
        redraw();
      });
  }
  return entry.result;
}

/**
 * A version that changes this often.
 * @param {number} seconds
 */
export const every = (seconds) => Math.floor(performance.now() / 1000 / seconds);

/** Has everything on the page fetched again. */
export function refresh() {
  generation += 1;
  redraw();
}

/**
 * Goes to an address. Asking for the same again asks the switch again.
 * @param {string} address
 */
export function visit(address) {
  if (address === location.hash) refresh();
  else location.assign(address);
}

/** Ends a drawing. */
export function forgetUnused() {
  for (const [path, entry] of entries) {
    if (!entry.isUsed) entries.delete(path);
    entry.isUsed = false;
  }
}
