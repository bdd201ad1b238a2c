// Where the operator is. All of it is in the address's fragment, so every view, filter and message has a link.

/** @typedef {Record<string, string | null | undefined>} Query */

/** @returns {{ view: string, query: Record<string, string> }} */
export function here() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { view: view || "links", query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * `path` with those parameters that have a value.
 * @type {(path: string, query: Query) => string}
 */
export function withQuery(path, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

/** @type {(view: string, query?: Query) => string} */
export const address = (view, query = {}) => withQuery(`#/${view}`, query);

/**
 * The address of this view with some parameters changed.
 * @param {Query} changes
 */
export const amended = (changes) => address(here().view, { ...here().query, ...changes });
