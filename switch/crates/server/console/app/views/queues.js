// The messages that wait for their links.

/** @import { Summary } from "../../types.js" */
/** @import { Filter } from "../messages/filter.js" */
import { h } from "../dom.js";
import { QUEUE_ACTIONS, buttons, entries } from "../messages/actions.js";
import { close, history, messageDetails, messageIn, openedEntries, split } from "../messages/detail.js";
import { filterForm, filterOf } from "../messages/filter.js";
import { TO_LINK, messageList } from "../messages/list.js";
import { every } from "../resource.js";
import { visible } from "../text.js";
import { linkTo, loaded } from "../ui.js";

const REFRESH_SECONDS = 5;

const SOURCE = {
  title: "Queued messages",
  path: "/queue",
  whenEmpty: "Nothing is queued here.",
  actions: QUEUE_ACTIONS,
  columns: [TO_LINK],
};

export const queues = () => [filterForm(["reason"]), queue(filterOf())];

/** @param {Filter} filter */
export const queue = (filter) =>
  split(messageList(SOURCE, filter, every(REFRESH_SECONDS)), (id) => [
    loaded(messageIn("queue", id), (message) => [
      openedEntries(message).map(delivery),
      messageDetails(message),
    ]),
    history(id),
  ]);

/** @param {Summary} entry */
const delivery = (entry) => [
  h("p.delivery", h("code", visible(entry.addressees.join(" "))), " on ", linkTo(entry.link)),
  h("div.tools", buttons(QUEUE_ACTIONS, entries([entry]), false, close)),
];
