// A cache of what views read from the API. A view asks for its resources each time it is drawn. The first request
// fetches a resource, and a drawing that no longer asks for it drops it, with any passenger text.

import { errorText, get } from "./api.js";
import { redraw } from "./dom.js";

/**
 * @template T
 * @typedef {{ value?: T, error?: string }} Resource Has neither field until the first response.
 */

/** @type {Map<string, { result: Resource<any>, version: string, isBusy: boolean, isUsed: boolean }>} */
const entries = new Map();
let generation = 0;

/**
 * @param {string} path
 * @param {unknown} [version] The resource is fetched again when this changes. The old value shows meanwhile.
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
        (error) => ({ error: errorText(error) }),
      )
      .then((result) => {
        Object.assign(entry, { result, isBusy: false });
        redraw();
      });
  }
  return entry.result;
}

/**
 * A `version` for `resource` that changes every so many seconds.
 * @param {number} seconds
 */
export const every = (seconds) => Math.floor(performance.now() / 1000 / seconds);

/** Fetches every resource on the page again. */
export function refresh() {
  generation += 1;
  redraw();
}

/**
 * Navigates to `href`. If that is the current page, its resources are fetched again.
 * @param {string} href
 */
export function visit(href) {
  if (href === location.hash) refresh();
  else location.assign(href);
}

/** Drops the resources that the latest drawing did not ask for. */
export function forgetUnused() {
  for (const [path, entry] of entries) {
    if (!entry.isUsed) entries.delete(path);
    entry.isUsed = false;
  }
}
