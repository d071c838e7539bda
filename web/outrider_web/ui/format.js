const DOLLARS = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 10 });
const WHOLE = new Intl.NumberFormat("en-US");
const datesIn = (/** @type {string | undefined} */ timeZone) =>
  new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23", timeZone });
let dates = datesIn(undefined);

/** Without one, the browser's. @param {string | undefined} timeZone */
export function setTimeZone(timeZone) {
  dates = datesIn(timeZone);
}

/** In full: most calls cost less than a cent. @type {(cost: number | null | undefined) => string} */
export const dollars = (cost) => (cost == null ? "unpriced" : DOLLARS.format(cost));

/** @type {(cost: number | null, unpriced: number) => string} */
export const spent = (cost, unpriced) => (unpriced ? (cost ? `${dollars(cost)} + ${unpriced} unpriced` : "unpriced") : dollars(cost));

/** @type {(number: number | null | undefined) => string} */
export const count = (number) => (number == null ? "?" : WHOLE.format(number));

/** Model calls without any tokens did not report them. @type {(number: number, calls: number) => string} */
export const tokens = (number, calls) => count(calls && !number ? null : number);

/** @type {(number: number, one: string, many?: string) => string} */
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

/** @type {(time: string | number) => string} */
export const date = (time) => dates.format(new Date(time));

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60 ? `${minutes} min ${Math.floor(seconds % 60)} s` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

/** @type {(value: unknown) => string} */
export const asText = (value) => (value == null ? "" : typeof value === "string" ? value : JSON.stringify(value));

/** @type {(text: string, length: number) => string} */
export const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
