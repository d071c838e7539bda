/** @import { Child, Context, Host, Props, StopTarget, Trajectory, VNode } from "./types.js" */
import { h } from "./dom.js";
import { date } from "./format.js";

/** @type {Record<string, string>} */
const ICONS = {
  play: "M5 3l8 5-8 5z",
  pause: "M5 3v10M11 3v10",
  next: "M3 3l7 5-7 5zM13 3v10",
  previous: "M13 3L6 8l7 5zM3 3v10",
  refresh: "M13.5 8a5.5 5.5 0 1 1-1.6-3.9M12.5 1.5v3h-3",
  stop: "M4 4h8v8H4z",
  popout: "M9 3h4v4M13 3L7 9M11 10v3H3V5h3",
  download: "M8 2v8M5 7l3 3 3-3M3 13h10",
  close: "M4 4l8 8M12 4l-8 8",
  eye: "M1 8c4-6 10-6 14 0-4 6-10 6-14 0zM6 8a2 2 0 1 0 4 0 2 2 0 1 0-4 0",
  theme: "M13.5 9.5A5.7 5.7 0 0 1 6.5 2.5a5.7 5.7 0 1 0 7 7z",
  agent: "M3 5h10v8H3zM8 5V2M6 8.5v1M10 8.5v1",
  workflow: "M2 2h5v4H2zM9 10h5v4H9zM4.5 6v6H9",
  model: "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14 6.4 9.6 2 8l4.4-1.6z",
  tool: "M5 4L1.5 8 5 12M11 4l3.5 4-3.5 4M9 3l-2 10",
  retrieval: "M2.5 7a4.5 4.5 0 1 0 9 0 4.5 4.5 0 1 0-9 0M10.5 10.5L14 14",
  thought: "M6 14h4M6 11.5C6 10 4 9 4 6a4 4 0 0 1 8 0c0 3-2 4-2 5.5z",
  node: "M8 2l5 3v6l-5 3-5-3V5z",
  wait: "M5.5 5a2.5 2.5 0 1 0 5 0 2.5 2.5 0 1 0-5 0M3 14c0-5 10-5 10 0",
  message: "M2 3h12v8H7l-3 3v-3H2z",
  missing: "M5.5 6a2.5 2.5 0 1 1 2.5 2.5V10M8 13v.1",
};

/** @type {(name: string) => VNode} */
export const icon = (name) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true, "data-icon": name }, h("path", { d: ICONS[name] }));

/** @type {(name: string, label: string, onclick: () => void, props?: Props) => VNode} */
export const iconButton = (name, label, onclick, props) =>
  h("button.button.square", { type: "button", "aria-label": label, title: label, onclick, ...props }, icon(name));

/** @type {(host: Pick<Host, "href" | "navigate">, place: string, props: Props, ...children: Child[]) => VNode} */
export function linkTo(host, place, props, ...children) {
  const onclick = (/** @type {MouseEvent} */ event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    host.navigate(place, false);
  };
  return h("a", { href: host.href(place), onclick, ...props }, children);
}

/** @type {(word: string, text?: string) => VNode} */
export const badge = (word, text = word) => h("span.badge", { "data-tone": word }, text);

/** A name from a trace. However long it is, and whichever way it reads, it leaves its neighbours in place. @type {(text: string | null) => Child} */
export const named = (text) => text && h("bdi.named", { title: text }, text);

/** @type {(trajectory: Trajectory) => Child} */
export const anomalies = ({ anomalies, status }) =>
  anomalies.filter((word) => word !== status).map((word) => badge("anomaly", word.replace("_", " ")));

/** @type {(text: string) => Child} */
export const problem = (text) => text && h("p.notice", { role: "alert", "data-tone": "failed" }, text);

/** @type {(...children: Child[]) => VNode} */
export const empty = (...children) => h("p.empty", null, children);

/** @type {(title: Child, ...children: Child[]) => VNode} */
export const panel = (title, ...children) => h("section.panel", null, h("h2", null, title), children);

/** @type {(label: string, value: Child) => VNode} */
export const fact = (label, value) => h("div", null, h("dt", null, label), h("dd", null, value));

/** @type {(value: Child) => VNode} */
export const figure = (value) => h("td.figure", null, value);

/** @type {(value: Child) => VNode} */
export const cell = (value) => h("td", null, value || "–");

/** @type {(time: string) => VNode} */
export const dateCell = (time) => h("td.date", null, date(time));

/** A heading that begins with `#` is that of a column of figures. @type {(headings: string[], ...bodies: Child[]) => VNode} */
export function table(headings, ...bodies) {
  const heads = headings.map((text) => h(text[0] === "#" ? "th.figure" : "th", { scope: "col" }, text.replace("#", "")));
  return h("div.scroller", { tabindex: 0 }, h("table", null, h("thead", null, h("tr", null, heads)), bodies));
}

/** @type {(label: string, value: string, options: string[][], choose: (value: string) => void, props?: Props) => VNode} */
export const select = (label, value, options, choose, props) =>
  h("select", { "aria-label": label, value, onchange: (/** @type {any} */ event) => choose(event.target.value), ...props },
    options.map(([option, text]) => h("option", { value: option }, text ?? option)));

/** @type {(context: Context, name: string, label: string) => VNode} */
export const searchBox = (context, name, label) =>
  h("input.search", {
    type: "search", "aria-label": label, placeholder: label, maxlength: 256, value: context.param(name),
    oninput: (/** @type {any} */ event) => context.setParams({ [name]: event.target.value, offset: "", before: "" }),
  });

/** Stays focusable for a viewer, so that the reason can be read. @type {(context: Context, props: Props, ...children: Child[]) => VNode} */
export const operatorButton = ({ host, notify }, props, ...children) =>
  h("button.button", host.whyReadOnly
    ? { ...props, type: "button", "aria-disabled": true, title: host.whyReadOnly, onclick: () => notify("waiting", host.whyReadOnly) }
    : props, children);

/** @type {(context: Context, target: StopTarget) => VNode} */
export const stopButton = (context, target) =>
  operatorButton(context, { class: "danger", "aria-label": `Stop run ${target.name}`, onclick: () => context.askToStop(target) }, icon("stop"), "Stop run");

/** @type {(context: Pick<Context, "link">, session: string | null) => Child} */
export const sessionLink = (context, session) => session && context.link("history", { session_id: session }, {}, named(session));

/** @type {WeakSet<HTMLFormElement>} */
const submitting = new WeakSet();

/** A form is deaf until its handler is done. @type {(handle: (fields: Record<string, string>, form: HTMLFormElement) => Promise<void>) => (event: SubmitEvent) => void} */
export const onSubmit = (handle) => (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (submitting.has(form)) return;
  submitting.add(form);
  const fields = Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value)]));
  handle(fields, form).finally(() => submitting.delete(form));
};
