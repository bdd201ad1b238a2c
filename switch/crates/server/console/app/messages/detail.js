// One message beside its list: its envelope, its text, and what became of each addressee.

/** @import { Archived, HistoryEvent, Opened, Particulars } from "../../types.js" */
/** @import { Child, Sketch } from "../dom.js" */
/** @import { Resource } from "../resource.js" */
import { h } from "../dom.js";
import { count, instant, words } from "../format.js";
import { facts, lacking, linkTo, loaded, panel } from "../parts.js";
import { address, amended, here } from "../place.js";
import { resource } from "../resource.js";
import { visible } from "../text.js";

/** @type {Record<string, string>} */
const TONES = { delivered: "good", intercepted: "warn", expired: "bad", discarded: "bad" };

/**
 * A list, and beside it the message that the address names, if it does.
 * @type {(list: Sketch, detail: (id: string) => Child) => Sketch}
 */
export function split(list, detail) {
  const { show } = here().query;
  const closer = h("a.close", { href: amended({ show: null, share: null }) }, "Close");
  return h("div.split", {}, list, show && panel(".message", visible(show), closer, detail(show)));
}

export const close = () => location.replace(amended({ show: null, share: null }));

/** @type {(area: string, id: string) => Resource<any>} */
export const messageIn = (area, id) => resource(`/${area}/${encodeURIComponent(id)}`);

/**
 * The entry whose row was opened, or all of a message that the address names by its ID alone.
 * @param {Opened} message
 */
export function openedEntries({ entries }) {
  const { share } = here().query;
  return share ? entries.filter((entry) => entry.share === share) : entries;
}

/** @param {string} id */
const archiveLink = (id) => h("a.code", { href: address("archive", { id, show: id }) }, id);

/** @param {Particulars} message */
export const particulars = ({
  received,
  from,
  peer,
  origin,
  priority,
  characters,
  possible_duplicate,
  parent,
  text,
}) => [
  facts([
    ["Received", `${instant(received)} UTC`],
    ["From link", from && [linkTo(from), peer && h("code.dim", {}, ` ${peer}`)]],
    ["Origin", origin && h("code", {}, visible(origin))],
    ["Priority", h(`span.priority.${priority}`, {}, priority)],
    ["Characters", count(characters)],
    ["Marked", possible_duplicate && "as a possible duplicate"],
    ["Made from", parent && archiveLink(parent)],
  ]),
  h("h3", {}, "Text"),
  text === null ? h("p.dim", {}, lacking("read")) : h("pre", {}, visible(text.replace(/^[\r\n]+/, ""))),
];

/**
 * It has an answer even for a message that has since left its queue or the intercept.
 * @param {string} id
 */
export function history(id) {
  const story = (/** @type {Archived} */ { addressees }) =>
    addressees.map(({ address: addressee, copy, history: events }) =>
      h(
        "div.history",
        {},
        h("b.code", {}, visible(addressee ?? "No addressee")),
        copy && " (a copy)",
        h("ol", {}, events.map(step)),
      ),
    );
  return [h("h3", {}, "History"), loaded(messageIn("archive", id), story)];
}

/** @param {HistoryEvent} happening */
function step({ time, event, link, reason, id }) {
  return h(
    `li.${TONES[event] ?? ""}`,
    {},
    h("time", { datetime: time }, time ? instant(time) : "time unknown"),
    " ",
    h("b", {}, words(event)),
    link && [" · ", linkTo(link)],
    reason && ` · ${words(reason)}`,
    id && [" as ", archiveLink(id)],
  );
}
