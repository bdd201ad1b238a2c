// One message beside its list: its envelope, its text, and what became of each addressee.

/** @import { Archived, HistoryEvent, MessageDetails, OpenedMessage } from "../../types.js" */
/** @import { Child, VNode } from "../dom.js" */
/** @import { Resource } from "../resource.js" */
import { h } from "../dom.js";
import { count, instant, words } from "../format.js";
import { resource } from "../resource.js";
import { visible } from "../text.js";
import { facts, linkTo, loaded, missingRight, panel } from "../ui.js";
import { hrefTo, hrefWith, urlState } from "../url-state.js";

/** @type {Record<string, string>} */
const TONES = { delivered: "good", intercepted: "warn", expired: "bad", discarded: "bad" };

/**
 * Shows a list and, if the URL names a message, that message beside it.
 * @type {(list: VNode, detail: (id: string) => Child) => VNode}
 */
export function split(list, detail) {
  const { show } = urlState().query;
  const closer = h("a.close", { href: hrefWith({ show: null, share: null }) }, "Close");
  return h("div.split", list, show && panel(".message", visible(show), closer, detail(show)));
}

export const close = () => location.replace(hrefWith({ show: null, share: null }));

/** @type {(area: string, id: string) => Resource<any>} */
export const messageIn = (area, id) => resource(`/${area}/${encodeURIComponent(id)}`);

/**
 * The entry whose row was opened, or all the message's entries if the URL has only its ID.
 * @param {OpenedMessage} message
 */
export function openedEntries({ entries }) {
  const { share } = urlState().query;
  return share ? entries.filter((entry) => entry.share === share) : entries;
}

/** @param {string} id */
const archiveLink = (id) => h("a.code", { href: hrefTo("archive", { id, show: id }) }, id);

/** @param {MessageDetails} message */
export const messageDetails = ({ received, from, peer, origin, priority, text, ...message }) => [
  facts([
    ["Received", `${instant(received)} UTC`],
    ["From link", from && [linkTo(from), peer && h("code.dim", ` ${peer}`)]],
    ["Origin", origin && h("code", visible(origin))],
    ["Priority", h(`span.priority.${priority}`, priority)],
    ["Characters", count(message.characters)],
    ["Marked", message.possible_duplicate && "as a possible duplicate"],
    ["Made from", message.parent && archiveLink(message.parent)],
  ]),
  h("h3", "Text"),
  text === null ? h("p.dim", missingRight("read")) : h("pre", visible(text.replace(/^[\r\n]+/, ""))),
];

/**
 * Shows a message's history. It comes from the archive, so it works after the message has left its queue.
 * @param {string} id
 */
export function history(id) {
  const timeline = (/** @type {Archived} */ { addressees }) =>
    addressees.map(({ address: addressee, copy, history: events }) =>
      h(
        "div.history",
        h("b.code", visible(addressee ?? "No addressee")),
        copy && " (a copy)",
        h("ol", events.map(step)),
      ),
    );
  return [h("h3", "History"), loaded(messageIn("archive", id), timeline)];
}

/** @param {HistoryEvent} historyEvent */
function step({ time, event, link, reason, id }) {
  return h(
    `li.${TONES[event] ?? ""}`,
    h("time", { datetime: time }, time ? instant(time) : "time unknown"),
    " ",
    h("b", words(event)),
    link && [" · ", linkTo(link)],
    reason && ` · ${words(reason)}`,
    id && [" as ", archiveLink(id)],
  );
}
