// Formats numbers and times. Every time is UTC, whatever the browser's zone.

const WHOLE = new Intl.NumberFormat("en-GB", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} value */
export const count = (value) => WHOLE.format(value);

/** @param {number} value */
export const short = (value) => (value < 100_000 && value >= 1000 ? count(value) : SHORT.format(value));

/** @param {number} value */
export const rate = (value) => (value > 0 && value < 9.95 ? value.toFixed(1) : short(Math.round(value)));

/** @type {(value: number, noun: string) => string} */
export const plural = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @param {string} name A word of the API, such as `no_route`. */
export const words = (name) => name.replaceAll("_", " ");

/** @param {number} seconds */
export function duration(seconds) {
  const whole = Math.max(0, Math.floor(seconds));
  const [minutes, hours] = [Math.floor(whole / 60), Math.floor(whole / 3600)];
  if (minutes === 0) return `${whole} s`;
  if (hours === 0) return `${minutes} min ${whole % 60} s`;
  if (hours < 48) return `${hours} h ${minutes % 60} min`;
  return `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/** @param {number} seconds */
export const milliseconds = (seconds) => `${Number((seconds * 1000).toPrecision(3))} ms`;

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${Number((value / 1024 ** power).toPrecision(3))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {string | number} time */
export const day = (time) => new Date(time).toISOString().slice(0, 10);

/** @param {string | number} time */
export const clock = (time) => new Date(time).toISOString().slice(11, 19);

/** @param {string | number} time */
export const moment = (time) => `${day(time)} ${clock(time)}`;

/** @param {string | number} time */
export const instant = (time) => new Date(time).toISOString().slice(0, 23).replace("T", " ");
