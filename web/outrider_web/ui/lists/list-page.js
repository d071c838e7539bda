// What every list has: loading, a time control, a scope picker, exports and a pager.
/** @import { Child, Context, Page, Query, Scope } from "../types.js" */
import { h } from "../dom.js";
import { count, date } from "../format.js";
import { scopePicker } from "../scopes.js";
import { TimeControl } from "../time-control.js";
import { empty, icon, problem } from "../widgets.js";

// A browser holds a download in memory.
const MOST_EXPORTED = 10_000;

/**
 * A list that `showsPast` gets the host's time picker, and asks for `host.time.range()` itself.
 * @template Data
 * @param {Context} context
 * @param {{title(): string, load(): Promise<Data>, tools?(): Child, showsPast?(): boolean, view(data: Data, reload: () => void, scopes: Scope[]): Child}} list
 * @returns {Page}
 */
export function listPage(context, list) {
  /** @type {Data | undefined} */
  let data;
  /** @type {Scope[]} */
  let scopes = [];
  let [error, loadedAt, latest, typing] = ["", 0, 0, 0];

  async function reload() {
    const mine = ++latest;
    try {
      const loaded = await list.load();
      if (mine !== latest) return;
      [data, error, loadedAt] = [loaded, "", Date.now()];
    } catch (fault) {
      if (mine === latest) error = context.explain(fault);
    }
    context.redraw();
  }

  const clock = new TimeControl(context, reload, false);
  reload();
  // A list works without its picker, and reports a lost connection itself.
  context.host.api.get("scopes").then((answer) => ((scopes = answer.scopes), context.redraw()), () => {});
  return {
    view: () =>
      h("div.list", null,
        h("div.bar", null,
          h("h1.clip", null, list.title()),
          h("span.muted.loaded", null, loadedAt > 0 && `${clock.playing ? "Updated" : "Frozen at"} ${date(loadedAt)}`),
          scopePicker(context, scopes), list.showsPast?.() && context.host.time?.picker, clock.view()),
        list.tools && h("div.bar", null, list.tools()),
        problem(error),
        data ? list.view(data, reload, scopes) : !error && empty("Loading…")),
    paramsChanged() {
      clock.sync();
      clearTimeout(typing);
      typing = setTimeout(reload, 120);
    },
    close() {
      latest++;
      clock.close();
      clearTimeout(typing);
    },
  };
}

/** @type {(context: Context, ...names: string[]) => Query} */
export const filterOf = (context, ...names) => Object.fromEntries(["q", "scopes", ...names].map((name) => [name, context.param(name)]));

/** Those that only a link sets. @type {(context: Context, ...names: string[]) => Child} */
export const linkedFilters = (context, ...names) => names.map((name) => context.param(name) &&
  h("button.button", { title: "Remove this filter", onclick: () => context.setParams({ [name]: "", before: "" }) }, context.param(name), icon("close")));

/** @type {(context: Context, path: string, query: Query, label?: string, ending?: string) => Child} */
export function exportButton(context, path, query, label = "CSV", ending = "csv") {
  const save = (/** @type {Blob} */ file) => {
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: `outrider-${path}.${ending}` }).click();
    URL.revokeObjectURL(href);
  };
  const onclick = () =>
    context.host.api.file(path, { format: "csv", ...query, limit: MOST_EXPORTED }).then(save, (error) => context.notify("failed", context.explain(error)));
  return h("button.button", { onclick, title: `Up to ${count(MOST_EXPORTED)} records` }, icon("download"), label);
}

/** A page that does not exist is null. @type {(context: Context, pages: Record<string, Query | null>) => Child} */
export const pager = (context, pages) =>
  Object.values(pages).some(Boolean) &&
  h("div.bar.end", null, Object.entries(pages).map(([label, query]) =>
    h("button.button", { disabled: !query, onclick: () => context.setParams(query ?? {}) }, label)));

/** Lets a click anywhere on a row follow its first link. @param {MouseEvent} event */
export function followRow(event) {
  const [row, target] = /** @type {HTMLElement[]} */ ([event.currentTarget, event.target]);
  if (!target.closest("a, button") && !String(getSelection())) row.querySelector("a")?.click();
}
