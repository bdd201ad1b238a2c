// The messages that wait for their links.

/** @import { Summary } from "../../types.js" */
/** @import { Filter } from "../messages/filter.js" */
import { h } from "../dom.js";
import { OF_QUEUES, buttons, entries } from "../messages/actions.js";
import { close, history, messageIn, openedEntries, particulars, split } from "../messages/detail.js";
import { filterForm, filterOf } from "../messages/filter.js";
import { TO_LINK, messageList } from "../messages/list.js";
import { linkTo, loaded } from "../parts.js";
import { every } from "../resource.js";
import { visible } from "../text.js";

const REFRESH_SECONDS = 5;

const SHELF = {
  title: "Queued messages",
  path: "/queue",
  whenEmpty: "Nothing is queued here.",
  actions: OF_QUEUES,
  columns: [TO_LINK],
};

export const queues = () => [filterForm(["reason"]), queue(filterOf())];

/** @param {Filter} filter */
export const queue = (filter) =>
  split(messageList(SHELF, filter, every(REFRESH_SECONDS)), (id) => [
    loaded(messageIn("queue", id), (message) => [openedEntries(message).map(share), particulars(message)]),
    history(id),
  ]);

/** @param {Summary} entry */
const share = (entry) => [
  h("p.way", {}, h("code", {}, visible(entry.addressees.join(" "))), " on ", linkTo(entry.link)),
  h("div.tools", {}, buttons(OF_QUEUES, entries([entry]), false, close)),
];
