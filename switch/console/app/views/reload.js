// Having the switch read its configuration again.

import { post } from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { plural } from "../format.js";
import { command } from "../parts.js";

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
      async act() {
        const { routes, warnings } = await post("/reload");
        const doubts = warnings.length > 0 ? ` The audit log has ${plural(warnings.length, "warning")}.` : "";
        return `Reloaded, with ${plural(routes, "route")}.${doubts}`;
      },
    }),
  );
