// What an operator can do to messages. Each action is counted by a dry run before it can be confirmed.

/** @import { Child, Sketch } from "../dom.js" */
/** @import { Fields } from "../dialog.js" */
/** @import { Filter } from "./filter.js" */
/** @import { Tally } from "../../types.js" */
import { post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { now } from "../feed.js";
import { count, plural } from "../format.js";
import { command, field } from "../parts.js";
import { describe } from "./filter.js";

/**
 * @typedef {object} Action
 * @property {string} verb
 * @property {string} done
 * @property {string} path
 * @property {string} effect
 * @property {boolean} [isDangerous]
 * @property {() => Child} [fields] Named as the API names them. Those left blank are not sent.
 */

/** @typedef {{ filter: Filter, words: string }} Scope Which messages, for the switch and for the operator. */

/** @type {(label: string, name: string, required?: boolean) => Sketch} */
const linkField = (label, name, required = false) => field(label, { name, list: "link-names", required });

/** @type {Action[]} */
export const OF_QUEUES = [
  {
    verb: "Move",
    done: "Moved",
    path: "/queue/move",
    effect: "They join the queue of another link, whatever the routes say.",
    fields: () => linkField("To link", "to", true),
  },
  {
    verb: "Reroute",
    done: "Rerouted",
    path: "/queue/reroute",
    effect: "They are routed again, by today's routes.",
  },
  {
    verb: "Intercept",
    done: "Intercepted",
    path: "/queue/intercept",
    effect: "They leave their queue and wait in the intercept.",
  },
  {
    verb: "Purge",
    done: "Purged",
    path: "/queue/purge",
    effect: "They will never be delivered. The archive keeps them, and the audit log your name.",
    isDangerous: true,
  },
];

/** @type {Action[]} */
export const OF_INTERCEPT = [
  {
    verb: "Retry",
    done: "Retried",
    path: "/intercept/retry",
    effect: "They are routed again, by today's routes. What still cannot be routed stays here.",
  },
  {
    verb: "Redirect",
    done: "Redirected",
    path: "/intercept/redirect",
    effect: "They go to other addressees, or by a given link whatever the routes say, or both.",
    fields: () => [field("Addressees", { name: "addressees" }), linkField("By link", "link")],
  },
  {
    verb: "Discard",
    done: "Discarded",
    path: "/intercept/discard",
    effect: "They will never be delivered. The archive keeps them, and the audit log your name.",
    isDangerous: true,
  },
];

/** @type {Action[]} */
export const OF_ARCHIVE = [
  {
    verb: "Resend",
    done: "Resent",
    path: "/archive/resend",
    effect:
      "Their addressees get them again, marked as possible duplicates. Times in a filter are those of delivery.",
    fields: () => linkField("By link, if not their own", "to"),
  },
];

/** @type {(filter: Filter) => Scope} */
export const allMatching = (filter) => ({
  filter,
  words: describe(filter) ? `all with ${describe(filter)}` : "everything",
});

/**
 * A message may go several ways. What picks among those in the list's filter still holds, so that an action from one
 * link's list leaves the other links alone.
 * @type {(ids: string[], filter: Filter) => Scope}
 */
export function named(ids, filter) {
  const ways = Object.fromEntries(
    Object.entries(filter).filter(([name]) => ["link", "addressee", "reason"].includes(name)),
  );
  const which = ids.length === 1 ? ids.join() : plural(ids.length, "message");
  return {
    filter: { ...ways, id: ids.join() },
    words: describe(ways) ? `${which} (${describe(ways)})` : which,
  };
}

/** @type {(actions: Action[], scope: Scope, obstacle?: string | false, afterwards?: () => void) => Sketch[]} */
export const buttons = (actions, scope, obstacle, afterwards) =>
  actions.map((action) =>
    command(action.verb, () => confirm(action, scope, afterwards), {
      isDangerous: action.isDangerous,
      obstacle,
    }),
  );

/** @type {(action: Action, scope: Scope, afterwards?: () => void) => void} */
function confirm({ verb, done, path, effect, isDangerous, fields }, scope, afterwards) {
  // What arrives while the operator reads the count was not counted, and so must be left alone.
  const filter = scope.filter.id ? scope.filter : { until: new Date(now()).toISOString(), ...scope.filter };
  /** @type {(typed: Fields, dry_run: boolean) => Promise<Tally>} */
  const send = (typed, dry_run) => {
    const given = Object.entries(typed).filter(([, value]) => value.trim() !== "");
    return post(path, { ...Object.fromEntries(given), filter, dry_run });
  };
  ask({
    title: `${verb} ${scope.words}`,
    body: [h("p", {}, effect), fields?.()],
    verb,
    isDangerous,
    hasFields: fields !== undefined,
    async rehearse(typed) {
      const { changed, causes } = await send(typed, true);
      const finding = `${plural(changed, "message")} would be ${done.toLowerCase()}.${leftAlone(causes)}`;
      return { finding, verb: changed > 0 ? `${verb} ${count(changed)}` : null };
    },
    async act(typed) {
      const { changed, causes } = await send(typed, false);
      afterwards?.();
      return `${done} ${plural(changed, "message")}.${leftAlone(causes)}`;
    },
  });
}

/** @param {Tally["causes"]} causes */
const leftAlone = (causes) =>
  causes.map((cause) => ` ${count(cause.count)} skipped: ${cause.explanation}.`).join("");
