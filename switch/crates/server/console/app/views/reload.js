// Having the switch read its configuration again.

/** @import { Reloaded } from "../../types.js" */
import { get, post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { command } from "../parts.js";

/** Large route tables take a while to read and to compare. */
const READING_MS = 600_000;

export const reloadButton = () =>
  command("Reload configuration", () =>
    ask({
      title: "Reload the configuration",
      body: h(
        "p",
        {},
        "The switch reads its file again. If that has a fault, the old configuration goes on running.",
      ),
      verb: "Reload",
      async rehearse() {
        /** @type {Reloaded} */
        const { links, changes, rerouted, more_may_differ, restart, warnings } = await get(
          "/reload",
          READING_MS,
        );
        const named = /** @type {const} */ (["added", "removed", "changed"]).flatMap((kind) =>
          links[kind].map((name) => `link ${name}: ${kind}`),
        );
        const closing = Object.keys(links.reconnecting).map((name) => `link ${name}: reconnects`);
        const lines = [...warnings.map((warning) => `warning: ${warning}`), ...named, ...closing, ...changes];
        if (restart.length > 0)
          return {
            lines,
            finding: `A restart is needed, for a change of ${restart.join(", ")}.`,
            verb: null,
          };
        const sets = `${more_may_differ ? "At least " : ""}${plural(rerouted, "set")}`;
        return { lines, finding: `${sets} of addresses would be routed differently.`, verb: "Reload" };
      },
      async act() {
        const { routes, warnings } = await post("/reload");
        const doubts = warnings.length > 0 ? ` The audit log has ${plural(warnings.length, "warning")}.` : "";
        return `Reloaded, with ${plural(routes, "route")}.${doubts}`;
      },
    }),
  );
