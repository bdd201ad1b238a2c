// Where the operator is. It is in the address's fragment, so every view, filter and message has a link. The exception is
// a text that is searched for, which may be a passenger's name: browsers keep addresses, so those have only a `search`
// that stands for it while the page lives.

/** @typedef {Record<string, string | null | undefined>} Query */

/** @type {Map<string, string>} The texts, by their `search`. */
const searches = new Map();

export const forgetSearches = () => searches.clear();

export const randomName = () =>
  crypto.getRandomValues(new Uint32Array(3)).reduce((name, part) => name + part.toString(36), "");

/** @param {string} text */
function searchFor(text) {
  const name = [...searches].find(([, known]) => known === text)?.[0] ?? randomName();
  searches.set(name, text);
  return name;
}

function written() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { view: view || "links", query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * The query has a `search` only if its text is forgotten.
 * @returns {{ view: string, query: Record<string, string> }}
 */
export function here() {
  const { view, query } = written();
  const { search = "", ...rest } = query;
  const text = searches.get(search);
  return { view, query: text === undefined ? query : { ...rest, text } };
}

/** Takes the text out of an address that came with one. */
export function hideText() {
  if (written().query.text) history.replaceState(null, "", amended({}));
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
export const address = (view, { text, ...query } = {}) =>
  withQuery(`#/${view}`, text ? { ...query, search: searchFor(text) } : query);

/**
 * The address of this view with some parameters changed.
 * @param {Query} changes
 */
export const amended = (changes) => address(here().view, { ...here().query, ...changes });
