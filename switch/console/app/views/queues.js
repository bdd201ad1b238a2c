// The messages that wait for their links.

/** @import { Filter } from "../messages/filter.js" */
import { h } from "../dom.js";
import { OF_QUEUES } from "../messages/actions.js";
import { buttonsFor, history, messageIn, particulars, split } from "../messages/detail.js";
import { filterForm, filterOf } from "../messages/filter.js";
import { TO_LINK, messageList } from "../messages/list.js";
import { loaded } from "../parts.js";
import { every } from "../resource.js";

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
    loaded(messageIn("queue", id), (message) => [
      h("div.tools", {}, buttonsFor(OF_QUEUES, id, filter)),
      particulars(message),
    ]),
    history(id),
  ]);
