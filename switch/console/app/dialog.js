// Asking before the switch is changed, and saying what came of it.

/** @import { Child } from "./dom.js" */
import { Refusal } from "./api.js";
import { h, patch, redraw, submitted } from "./dom.js";
import { poll } from "./feed.js";
import { refresh } from "./resource.js";
import { visible } from "./text.js";

const NOTICE_MS = 10_000;
const UNKNOWN = "The switch did not answer, so it may or may not have done this. Look before you try again.";

/** @typedef {Record<string, string>} Fields */

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Child} body What will happen, and any fields.
 * @property {string} verb
 * @property {boolean} [isDangerous]
 * @property {(fields: Fields) => Promise<Rehearsal>} [rehearse] A dry run, which the operator must see first.
 * @property {boolean} [hasFields] Whether the dry run has to wait for them.
 * @property {(fields: Fields) => Promise<string>} act Answers with what was done.
 */

/** @typedef {{ finding: string, verb: string | null }} Rehearsal There is no verb if there is nothing to do. */

let notice = { text: "", untilMs: 0 };

export const noticeBar = () =>
  h("div.notice", { role: "status" }, performance.now() < notice.untilMs && h("p", {}, visible(notice.text)));

/** @type {(title: string, body: Child) => Child[]} */
const titled = (title, body) => [h("h2", {}, visible(title)), body];

/** @type {(title: string, content: Child[]) => HTMLDialogElement} */
function open(title, content) {
  const dialog = document.createElement("dialog");
  dialog.ariaLabel = title;
  patch(dialog, content);
  dialog.addEventListener("close", () => dialog.remove());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** @type {(title: string, body: Child) => void} */
export function inform(title, body) {
  const closer = h("button", { onclick: () => dialog.close() }, "Close");
  const dialog = open(title, titled(title, [body, h("footer", {}, closer)]));
}

/** @param {Question} question */
export function ask({ title, body, verb, isDangerous, rehearse, hasFields, act }) {
  /** @type {Rehearsal | null} */
  let rehearsal = null;
  let [isBusy, error, edits] = [false, "", 0];

  /** @returns {Child[]} */
  const content = () => {
    const isReady = !rehearse || rehearsal !== null;
    const outcome = [
      rehearsal && h("p.finding", {}, visible(rehearsal.finding)),
      error && h("p.error", {}, visible(error)),
    ];
    // Cancel comes first, so that it has the focus in a dialog without fields.
    const buttons = [
      h("button", { type: "button", onclick: () => dialog.close() }, "Cancel"),
      h(
        isDangerous && isReady ? "button.danger.primary" : "button.primary",
        { disabled: isBusy || rehearsal?.verb === null },
        isReady ? (rehearsal?.verb ?? verb) : "Count",
      ),
    ];
    return titled(
      title,
      h(
        "form",
        { onsubmit: submitted(advance), oninput },
        body,
        h("div.outcome", { "aria-live": "polite" }, outcome),
        h("footer", {}, buttons),
      ),
    );
  };
  const draw = () => patch(dialog, content());

  /** @param {Fields} fields */
  const advance = async (fields) => {
    const [dryRun, editsBefore] = [rehearsal === null ? rehearse : undefined, edits];
    [isBusy, error] = [true, ""];
    draw();
    try {
      if (dryRun) {
        const found = await dryRun(fields);
        if (edits === editsBefore) rehearsal = found;
      } else {
        notice = { text: await act(fields), untilMs: performance.now() + NOTICE_MS };
        dialog.close();
        refresh();
        poll();
      }
    } catch (failure) {
      error = failure instanceof Refusal ? failure.message : dryRun ? "The switch does not answer." : UNKNOWN;
      rehearsal = null;
    }
    isBusy = false;
    draw();
    redraw();
  };

  // A count holds only for the fields that it was made with.
  const oninput = () => {
    [rehearsal, edits] = [null, edits + 1];
    draw();
  };

  const dialog = open(title, content());
  if (rehearse && !hasFields) advance({});
}
