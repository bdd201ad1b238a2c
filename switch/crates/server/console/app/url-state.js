// The current view and its parameters. They are kept in the URL's fragment, so every view, filter and message has a
// link. A search text is the exception, since it may be a passenger's name and browsers store URLs: the URL has only a
// random `search` key, which stands for the text until the page is closed.

/** @typedef {Record<string, string | null | undefined>} Query */

/** @type {Map<string, string>} The search texts, by their `search` key. */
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

function parseFragment() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  return { view: view || "links", query: Object.fromEntries(new URLSearchParams(query)) };
}

/**
 * The current view and query. The query has a `search` key only if the text for that key is no longer known.
 * @returns {{ view: string, query: Record<string, string> }}
 */
export function urlState() {
  const { view, query } = parseFragment();
  const { search = "", ...rest } = query;
  const text = searches.get(search);
  return { view, query: text === undefined ? query : { ...rest, text } };
}

/** Replaces a `text` parameter in the URL, such as from a pasted link, by a `search` key. */
export function hideText() {
  if (parseFragment().query.text) history.replaceState(null, "", hrefWith({}));
}

/**
 * Returns `path` with the parameters that have a value.
 * @type {(path: string, query: Query) => string}
 */
export function withQuery(path, query) {
  const given = Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return given.length > 0 ? `${path}?${new URLSearchParams(given)}` : path;
}

/** @type {(view: string, query?: Query) => string} */
export const hrefTo = (view, { text, ...query } = {}) =>
  withQuery(`#/${view}`, text ? { ...query, search: searchFor(text) } : query);

/**
 * The URL of the current view with some parameters changed.
 * @param {Query} changes
 */
export const hrefWith = (changes) => hrefTo(urlState().view, { ...urlState().query, ...changes });
