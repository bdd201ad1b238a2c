// Descriptions of elements, and the page made to fit them. A string only ever becomes a text node or the value of an
// attribute, so nothing that a peer or an operator wrote can turn into markup.

/** @typedef {Sketch | string | number | false | null | undefined | Child[]} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: any) => unknown)>} Attributes */
/** @typedef {{ selector: string, attributes: Attributes, children: Child[] }} Sketch */
/** @typedef {{ identity: string, node: Element | Text, sketch: Sketch | string, children: Drawn[] }} Drawn */

const SVG_TAGS = new Set(["svg", "path"]);

/**
 * Describes an element. One with a `key` is only ever taken for an earlier one of the same key.
 * @param {string} selector A tag with any classes, such as "td.number.dim".
 * @param {Attributes} attributes
 * @param {Child[]} children
 * @returns {Sketch}
 */
export const h = (selector, attributes = {}, ...children) => ({ selector, attributes, children });

/** @type {WeakMap<Element, Drawn[]>} */
const contents = new WeakMap();

/**
 * Gives `parent` these children, touching only what differs from the last time, so that focus, selection and
 * half-typed input outlive a redraw.
 * @type {(parent: Element, children: Child[]) => void}
 */
export function patch(parent, children) {
  contents.set(parent, reconcile(parent, contents.get(parent) ?? [], children));
}

/**
 * A child that is absent still takes a place, so that its siblings keep theirs when it comes and goes.
 * @type {(child: Child) => Sketch | string | (Sketch | string)[]}
 */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return child && typeof child === "object" ? child : String(child === false ? "" : (child ?? ""));
}

/** @type {(sketch: Sketch | string, place: number) => string} */
function identify(sketch, place) {
  if (typeof sketch === "string") return String(place);
  const [tag, { key }] = [sketch.selector.split(".", 1), sketch.attributes];
  return key === undefined ? `${tag} ${place}` : `${tag}=${key}`;
}

/** @type {(parent: Element, before: Drawn[], children: Child[]) => Drawn[]} */
function reconcile(parent, before, children) {
  if (before.length === 0 && children.length === 0) return before;
  const unused = new Map(before.map((drawn) => [drawn.identity, drawn]));
  const after = children.flatMap(flatten).map((sketch, place) => {
    const identity = identify(sketch, place);
    const drawn = unused.get(identity) ?? create(identity, sketch);
    unused.delete(identity);
    return update(drawn, sketch);
  });
  if (after.length === before.length && after.every((drawn, place) => drawn === before[place])) return after;
  const kept = new Set(after);
  for (const drawn of before) if (!kept.has(drawn)) drawn.node.remove();
  let next = parent.firstChild;
  for (const { node } of after) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  return after;
}

/** @type {(identity: string, sketch: Sketch | string) => Drawn} */
function create(identity, sketch) {
  if (typeof sketch === "string") return { identity, node: new Text(sketch), sketch, children: [] };
  const [tag = ""] = sketch.selector.split(".");
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  return { identity, node, sketch: h(tag), children: [] };
}

/** @type {(drawn: Drawn, sketch: Sketch | string) => Drawn} */
function update(drawn, sketch) {
  const { node, sketch: old } = drawn;
  drawn.sketch = sketch;
  if (node instanceof Text || typeof sketch === "string" || typeof old === "string") {
    if (sketch !== old) node.nodeValue = String(sketch);
    return drawn;
  }
  if (sketch.selector !== old.selector)
    node.setAttribute("class", sketch.selector.split(".").slice(1).join(" "));
  for (const name of Object.keys({ ...old.attributes, ...sketch.attributes })) {
    const value = sketch.attributes[name];
    // The user ticks a box too, so what it was last given says nothing of its state.
    if (name === "checked" || name.startsWith("on")) Reflect.set(node, name, value);
    else if (name === "key" || value === old.attributes[name]) continue;
    else if (value === false || value === null || value === undefined) node.removeAttribute(name);
    else node.setAttribute(name, value === true ? "" : String(value));
  }
  drawn.children = reconcile(node, drawn.children, sketch.children);
  return drawn;
}

/** Tells main.js that something on the page is out of date. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}

/**
 * A handler for `onsubmit`, which gives `use` the form's fields.
 * @param {(fields: Record<string, string>) => unknown} use
 */
export function submitted(use) {
  return (/** @type {SubmitEvent} */ event) => {
    event.preventDefault();
    const fields = [...new FormData(/** @type {HTMLFormElement} */ (event.target))];
    use(Object.fromEntries(fields.map(([name, value]) => [name, String(value)])));
  };
}
