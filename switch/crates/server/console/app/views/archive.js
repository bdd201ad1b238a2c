// "Where is my message?": a search of everything that the journal still holds.

import { h } from "../dom.js";
import { OF_ARCHIVE, buttons, named } from "../messages/actions.js";
import { close, history, messageIn, particulars, split } from "../messages/detail.js";
import { filterForm, filterOf } from "../messages/filter.js";
import { TO_LINK, messageList } from "../messages/list.js";
import { loaded } from "../parts.js";

const SHELF = {
  title: "Archived messages",
  path: "/archive",
  whenEmpty: "No message matches.",
  actions: OF_ARCHIVE,
  columns: [TO_LINK],
};

export function archive() {
  const filter = filterOf();
  const detail = (/** @type {string} */ id) =>
    loaded(messageIn("archive", id), (message) => [
      h("div.tools", {}, buttons(OF_ARCHIVE, named([id], filter), false, close)),
      particulars(message),
      history(id),
    ]);
  return [filterForm([]), split(messageList(SHELF, filter, "on request"), detail)];
}
