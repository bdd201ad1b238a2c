// Charts of recent samples. Lines are SVG stretched to fit; labels are HTML, so that they keep their shape.

/** @import { Sample } from "./feed.js" */
/** @import { VNode } from "./dom.js" */
import { h } from "./dom.js";
import { HISTORY_MS, STALE_MS, now } from "./feed.js";
import { clock, short } from "./format.js";

/** @typedef {"received" | "delivered" | "queued"} Series */

const WIDTH = 1000;
const HEIGHT = 100;
const SHORTEST_SPAN_MS = 30_000;
const SPARKLINE_SPAN_MS = 2 * 60_000;

/**
 * @param {string} label Describes the chart for screen readers.
 * @param {Sample[]} samples
 * @param {Series[]} series
 */
export function chart(label, samples, series) {
  const { start, end, top, lines } = plot(samples, series, HISTORY_MS);
  const grid = h("path.grid", { d: [0, HEIGHT / 2, HEIGHT].map((y) => `M0 ${y}H${WIDTH}`).join("") });
  return h(
    "div.chart",
    { role: "img", "aria-label": label },
    h(
      "div.scale",
      [top, top / 2, 0].map((value) => h("span", short(value))),
    ),
    canvas("svg", [grid, ...lines]),
    h(
      "div.times",
      [start, (start + end) / 2, end].map((time) => h("span", clock(time))),
    ),
  );
}

/** @type {(samples: Sample[], series: Series[]) => VNode} */
export const sparkline = (samples, series) =>
  canvas("svg.sparkline", plot(samples, series, SPARKLINE_SPAN_MS).lines);

/** @type {(selector: string, paths: VNode[]) => VNode} */
const canvas = (selector, paths) =>
  h(
    selector,
    { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, preserveAspectRatio: "none", "aria-hidden": "true" },
    paths,
  );

/**
 * @param {Sample[]} all
 * @param {Series[]} series
 * @param {number} longestSpanMs
 */
function plot(all, series, longestSpanMs) {
  const last = all.at(-1)?.time ?? 0;
  const end = now() - last > STALE_MS ? now() : last;
  const samples = all.filter(({ time }) => time >= end - longestSpanMs);
  const start = Math.min(samples[0]?.time ?? end, end - SHORTEST_SPAN_MS);
  const top = roundUp(Math.max(2, ...samples.flatMap((sample) => series.map((name) => sample[name]))));
  const x = (/** @type {Sample} */ { time }) => (((time - start) / (end - start)) * WIDTH).toFixed(1);
  const lines = series.flatMap((name) => {
    const y = (/** @type {Sample} */ sample) => (HEIGHT - (sample[name] / top) * HEIGHT).toFixed(1);
    const runs = splitAtGaps(samples).map((run) => ({
      points: run.map((sample) => `${x(sample)} ${y(sample)}`).join("L"),
      left: run.slice(0, 1).map(x),
    }));
    return [
      h(`path.area.${name}`, { d: runs.map(({ points, left }) => `M${points}V${HEIGHT}H${left}Z`).join("") }),
      h(`path.line.${name}`, { d: runs.map(({ points }) => `M${points}`).join("") }),
    ];
  });
  return { start, end, top, lines };
}

/**
 * Splits the samples where contact with the switch was lost, so that a gap is not drawn as traffic.
 * @param {Sample[]} samples
 */
function splitAtGaps(samples) {
  /** @type {Sample[][]} */
  const runs = [];
  let previous = -Infinity;
  for (const sample of samples) {
    if (sample.time - previous > STALE_MS) runs.push([]);
    runs.at(-1)?.push(sample);
    previous = sample.time;
  }
  return runs;
}

/**
 * Rounds up to a number that makes a tidy axis label, and whose half does too.
 * @param {number} value
 */
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  const steps = power >= 10 ? [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8] : [2, 4, 6, 8];
  return power * (steps.find((step) => step * power >= value) ?? 10);
}
