// What an operator can do to messages. Each action is counted by a dry run before it can be confirmed.

/** @import { Child, Sketch } from "../dom.js" */
/** @import { Fields } from "../dialog.js" */
/** @import { Filter } from "./filter.js" */
/** @import { Summary, Tally } from "../../types.js" */
import { postUntil } from "../api.js";
import { ask, notify } from "../dialog.js";
import { h } from "../dom.js";
import { count, moment, plural } from "../format.js";
import { choice, command, field } from "../parts.js";
import { refresh } from "../resource.js";
import { describe } from "./filter.js";

/**
 * @typedef {object} Action
 * @property {string} verb
 * @property {string} done
 * @property {string} path
 * @property {string} effect
 * @property {boolean} [isDangerous]
 * @property {(scope: Scope) => Child} [fields] Named as the API names them. Those left blank are not sent.
 * @property {object} [settings] More of the request.
 */

/**
 * @typedef {object} Scope Which messages.
 * @property {{ filter?: Filter, shares?: string[] }} selection For the switch.
 * @property {string} words For the operator.
 * @property {Summary[]} [rows] If they were chosen one by one.
 */

/** @type {(label: string, name: string, required?: boolean) => Sketch} */
const linkField = (label, name, required = false) => field(label, { name, list: "link-names", required });

/** @param {Scope} scope */
const copiesField = ({ rows }) =>
  (rows?.some(({ copy }) => copy) ?? true) &&
  h(
    "label.check",
    {},
    h("input", { type: "checkbox", name: "copies" }),
    "Copies too, marked as possible duplicates",
  );

/** @param {Scope} scope */
function insteadOfField({ rows }) {
  const [row] = rows ?? [];
  if (rows?.length === 1 && row && row.addressees.length > 1) {
    const each = row.addressees.map((addressee) => /** @type {[string, string]} */ ([addressee, addressee]));
    return choice("Instead of", "instead_of", [["", "Choose…"], ...each, ["*", "All of them"]]);
  }
  return field("Instead of, if they have several", {
    name: "instead_of",
    placeholder: "LHRKKB8, or * for all",
  });
}

/** @type {Action[]} */
export const OF_QUEUES = [
  {
    verb: "Move",
    done: "Moved",
    path: "/queue/move",
    effect: "They join the queue of another link, whatever the routes say.",
    fields: (scope) => [linkField("To link", "to", true), copiesField(scope)],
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
    effect:
      "They go to other addressees, or by a given link whatever the routes say, or both. Addressees that you do not replace stay here.",
    fields: (scope) => [
      field("Addressees", { name: "addressees" }),
      insteadOfField(scope),
      linkField("By link", "link"),
      copiesField(scope),
    ],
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
    effect: "Their addressees get them again, marked as possible duplicates.",
    settings: { as_listed: true },
    fields: () => linkField("By link, if not their own", "to"),
  },
];

/** @type {(filter: Filter) => Scope} */
export const allMatching = (filter) => ({
  selection: { filter },
  words: describe(filter) ? `all with ${describe(filter)}` : "everything",
});

/**
 * Rows of a queue or of the intercept, and no other row of the same messages.
 * @type {(rows: Summary[]) => Scope}
 */
export function entries(rows) {
  const [row] = rows;
  return {
    selection: {
      filter: { id: [...new Set(rows.map(({ id }) => id))].join() },
      shares: rows.flatMap(({ share }) => share ?? []),
    },
    words:
      row && rows.length === 1
        ? `${row.id}${row.link ? ` for ${row.link}` : ""}`
        : plural(rows.length, "message"),
    rows,
  };
}

/**
 * Messages in the archive. One may have gone several ways, so what picks among those in the list's filter still holds.
 * @type {(ids: string[], filter: Filter) => Scope}
 */
export function named(ids, filter) {
  const ways = Object.fromEntries(
    Object.entries(filter).filter(([name]) => ["link", "addressee"].includes(name)),
  );
  const which = ids.length === 1 ? ids.join() : plural(ids.length, "message");
  return {
    selection: { filter: { ...ways, id: ids.join() } },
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
function confirm({ verb, done, path, effect, isDangerous, fields, settings }, scope, afterwards) {
  /** @type {string | undefined} The switch's name for what was counted. Nothing else is touched. */
  let preview;
  /** @param {Fields} typed */
  const request = ({ copies, ...typed }) => {
    const given = Object.entries(typed).filter(([, value]) => value.trim() !== "");
    return { ...settings, ...Object.fromEntries(given), ...(copies && { copies: true }), ...scope.selection };
  };
  ask({
    title: `${verb} ${scope.words}`,
    body: [h("p", {}, effect), fields?.(scope)],
    verb,
    isDangerous,
    hasFields: fields !== undefined,
    isStoppable: true,
    async rehearse(typed, cancelled) {
      /** @type {Tally} */
      const tally = await postUntil(path, { ...request(typed), dry_run: true }, cancelled);
      preview = tally.preview;
      // The list behind the dialog is to show what was counted.
      refresh();
      const finding = `${plural(tally.changed, "message")} would be ${done.toLowerCase()}.${leftAlone(tally)}`;
      return { finding, verb: tally.changed > 0 && preview ? `${verb} ${count(tally.changed)}` : null };
    },
    async act(typed, cancelled) {
      /** @type {Tally} */
      const tally = await postUntil(path, { ...request(typed), preview }, cancelled, () =>
        notify("Stopping…"),
      );
      afterwards?.();
      return `${tally.stopped ? "Stopped. " : ""}${done} ${plural(tally.changed, "message")}.${leftAlone(tally)}`;
    },
  });
}

/** @param {Tally} tally */
const leftAlone = ({ causes, incomplete, oldest }) =>
  causes.map((cause) => ` ${count(cause.count)} skipped: ${cause.explanation}.`).join("") +
  (incomplete && oldest ? ` ${archiveEnds(oldest)}` : "");

/** @param {string} oldest */
export const archiveEnds = (oldest) =>
  `Messages may be missing, since the archive reaches back only to ${moment(oldest)} UTC.`;
