// The form that asks for a token.

import { dropToken, session, signIn } from "./api.js";
import { h, redraw, submitted } from "./dom.js";
import { poll } from "./feed.js";
import { checkbox, field } from "./ui.js";

export function signInForm() {
  return h(
    "main.sign-in",
    { key: "sign-in" },
    h(
      "form.panel",
      { onsubmit: submitted(submit) },
      h("h1", h("img", { src: "console/icon.svg", alt: "" }), "MATIP switch"),
      field("Token", { name: "token", type: "password", required: true, autofocus: true }),
      checkbox("Stay signed in on this device", "remember"),
      session.refusal && h("p.error", { role: "alert" }, session.refusal),
      h("button.primary", "Sign in"),
      h(
        "p.dim",
        "The first token is in the file ",
        h("code", "admin.token"),
        " of the switch's data directory.",
      ),
    ),
  );
}

/** @param {Record<string, string>} fields */
function submit({ token = "", remember }) {
  // Other characters cannot be sent in a header, and that failure would look like a switch that does not answer.
  if (!/^[!-~]+$/.test(token.trim())) {
    dropToken("That is not a token: it has spaces or unusual characters.");
    return;
  }
  signIn(token.trim(), remember !== undefined);
  redraw();
  poll();
}
