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
 * @property {(fields: Fields, cancelled: AbortSignal) => Promise<Rehearsal>} [rehearse] A dry run, which the operator must see first.
 * @property {boolean} [hasFields] Whether the dry run has to wait for them.
 * @property {(fields: Fields, cancelled: AbortSignal) => Promise<string>} act Answers with what was done.
 * @property {boolean} [isStoppable] Whether it heeds `cancelled`. If not, there is no Cancel once it has been sent.
 */

/** @typedef {{ finding: string, lines?: string[], verb: string | null }} Rehearsal There is no verb if there is nothing to do. */

let notice = { text: "", untilMs: 0 };

/** @param {string} text */
export function notify(text) {
  notice = { text, untilMs: performance.now() + NOTICE_MS };
  redraw();
}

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
export function ask({ title, body, verb, isDangerous, rehearse, hasFields, act, isStoppable }) {
  /** @type {Rehearsal | null} */
  let rehearsal = null;
  let [isBusy, isActing, error, edits] = [false, false, "", 0];
  const cancel = new AbortController();

  /** @returns {Child[]} */
  const content = () => {
    const isReady = !rehearse || rehearsal !== null;
    const outcome = [
      rehearsal?.lines &&
        h(
          "ul.lines",
          {},
          rehearsal.lines.map((line) => h("li", {}, visible(line))),
        ),
      rehearsal && h("p.finding", {}, visible(rehearsal.finding)),
      error && h("p.error", {}, visible(error)),
    ];
    // Cancel comes first, so that it has the focus in a dialog without fields.
    const buttons = [
      h(
        "button",
        { type: "button", onclick: () => dialog.close() },
        isActing && !isStoppable ? "Close" : "Cancel",
      ),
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
    [isBusy, isActing, error] = [true, !dryRun, ""];
    draw();
    try {
      if (dryRun) {
        const found = await dryRun(fields, cancel.signal);
        if (edits === editsBefore) rehearsal = found;
      } else {
        notify(await act(fields, cancel.signal));
        dialog.close();
        refresh();
        poll();
      }
    } catch (failure) {
      error = failure instanceof Refusal ? failure.message : dryRun ? "The switch does not answer." : UNKNOWN;
      rehearsal = null;
      if (isActing && !dialog.open) notify(error);
    }
    [isBusy, isActing] = [false, false];
    draw();
    redraw();
  };

  // A count holds only for the fields that it was made with.
  const oninput = () => {
    [rehearsal, edits] = [null, edits + 1];
    draw();
  };

  const dialog = open(title, content());
  dialog.addEventListener("close", () => cancel.abort());
  if (rehearse && !hasFields) advance({});
}
