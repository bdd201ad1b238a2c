// The figures and charts that the whole switch and a single link have in common.

/** @import { Link } from "../../types.js" */
/** @import { Sample } from "../feed.js" */
/** @import { VNode } from "../dom.js" */
import { chart } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, plural, rate, short } from "../format.js";
import { isLate, queued } from "../health.js";
import { visible } from "../text.js";
import { panel, tile } from "../ui.js";

/** @type {(links: Link[], samples: Sample[]) => VNode[]} */
export function trafficTiles(links, samples) {
  const latest = samples.at(-1);
  const total = (/** @type {"received" | "delivered"} */ name) =>
    links.reduce((sum, link) => sum + link[name], 0);
  const flow = (/** @type {string} */ label, /** @type {"received" | "delivered"} */ name) =>
    tile(label, [rate(latest?.[name] ?? 0), h("small", " /s")], `${count(total(name))} since the start`);
  const waiting = links.filter((link) => queued(link) > 0);
  const [oldest] = waiting.toSorted((a, b) => (b.oldest_seconds ?? 0) - (a.oldest_seconds ?? 0));
  const emergencies = waiting.reduce((sum, link) => sum + link.depth.emergency, 0);
  const tone = oldest && isLate(oldest) ? "warn" : "";
  const isAlone = links.length === 1;
  // A message in flight counts as queued, so a busy link is seldom at zero.
  const behind = waiting.filter((link) => (link.oldest_seconds ?? 0) >= 1).length;
  const spread = behind === 0 ? "no backlog" : isAlone ? "messages" : `backlog on ${plural(behind, "link")}`;
  return [
    flow("Received", "received"),
    flow("Delivered", "delivered"),
    tile(
      "Queued",
      short(latest?.queued ?? 0),
      [spread, emergencies > 0 && h("b.bad", `, ${count(emergencies)} emergency`)],
      tone,
    ),
    tile(
      "Longest wait",
      oldest ? duration(oldest.oldest_seconds ?? 0) : "–",
      !oldest ? "nothing waits" : isAlone ? "of the oldest message" : ["for ", visible(oldest.name)],
      tone,
    ),
  ];
}

/** @param {Sample[]} samples */
export function charts(samples) {
  const legend = [h("span.key.received", "received"), h("span.key.delivered", "delivered")];
  return [
    panel(
      "",
      "Messages a second",
      legend,
      chart("Messages received and delivered each second", samples, ["received", "delivered"]),
    ),
    panel("", "Queued", null, chart("Messages queued", samples, ["queued"])),
  ];
}
