// Requests to the switch, and the token that they carry.

/** @import { Identity, Right } from "../types.js" */
import { redraw } from "./dom.js";

const TOKEN_KEY = "matip.token";
const READ_TIMEOUT_MS = 30_000;

export const session = {
  token: sessionStorage.getItem(TOKEN_KEY) ?? localStorage.getItem(TOKEN_KEY),
  /** @type {Identity | null} */
  identity: null,
  /** Why the operator is looking at the sign-in form. */
  refusal: "",
};

/** The switch answered, and said no. Any other error means that no answer came. */
export class Refusal extends Error {}

/** @param {unknown} error */
export const explain = (error) => (error instanceof Refusal ? error.message : "The switch does not answer.");

/** @type {(token: string, remember: boolean) => void} */
export function signIn(token, remember) {
  (remember ? localStorage : sessionStorage).setItem(TOKEN_KEY, token);
  Object.assign(session, { token, identity: null, refusal: "" });
}

export function signOut(refusal = "") {
  sessionStorage.removeItem(TOKEN_KEY);
  localStorage.removeItem(TOKEN_KEY);
  Object.assign(session, { token: null, identity: null, refusal });
  redraw();
}

/** @param {Right} right */
export const may = (right) => session.identity?.rights.includes(right) ?? false;

/** @type {(path: string, timeoutMs?: number) => Promise<any>} */
export const get = (path, timeoutMs = READ_TIMEOUT_MS) =>
  request(path, { signal: AbortSignal.timeout(timeoutMs) });

/**
 * Has no timeout: giving up would not stop the switch, and only hide what it did.
 * @type {(path: string, body?: object) => Promise<any>}
 */
export const post = (path, body = {}) => request(path, { method: "POST", body: JSON.stringify(body) });

/** @type {(path: string, options: RequestInit) => Promise<any>} */
async function request(path, options) {
  const { token } = session;
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  const response = await fetch(`api/v1${path}`, { ...options, headers, cache: "no-store" });
  if (response.ok) return response.status === 204 ? null : response.json();
  if (response.status === 401 && token === session.token) signOut("The switch does not accept this token.");
  const answer = await response.json().catch(() => null);
  throw new Refusal(answer?.error ?? `The answer was ${response.status} ${response.statusText}.`);
}
