// The pages as one component. The sidecar and the Grafana plugin both mount it.
/** @import { Child, Context, Host, Page } from "./types.js" */
import { ApiError, withQuery } from "./api.js";
import { h, render } from "./dom.js";
import { activePage } from "./lists/active.js";
import { callsPage } from "./lists/calls.js";
import { historyPage } from "./lists/history.js";
import { holdsPage } from "./lists/holds.js";
import { outcomesPage } from "./outcomes/page.js";
import { runPage } from "./run/page.js";
import { stopDialog } from "./stop-dialog.js";
import { iconButton, linkTo } from "./widgets.js";

/** @type {[path: string, title: string, open: (context: Context) => Page][]} */
const LISTS = [
  ["trajectories", "Active", activePage],
  ["calls", "Model calls", callsPage],
  ["history", "History", historyPage],
  ["outcomes", "Outcomes", outcomesPage],
  ["holds", "Holds and audit", holdsPage],
];

/** The host calls `placeChanged` after every navigation. @param {Element} element @param {Host} host */
export function mount(element, host) {
  let [path, params, shown, scheduled, mounted] = ["", new URLSearchParams(), "", false, true];
  /** @type {Page | undefined} */
  let page;
  /** @type {(() => Child) | undefined} */
  let dialog;
  /** @type {{tone: string, text: string} | undefined} */
  let notice;

  /** @type {Context} */
  const context = {
    host,
    param: (name) => params.get(name) ?? "",
    setParams: (query) => host.navigate(withQuery(path, { ...Object.fromEntries(params), ...query }), true),
    link(to, query, props, ...children) {
      const carried = ["scopes", ...(host.carried ?? [])].map((name) => [name, params.get(name)]);
      return linkTo(host, withQuery(to, { ...Object.fromEntries(carried), ...query }), props, children);
    },
    redraw() {
      if (!scheduled) requestAnimationFrame(draw);
      scheduled = true;
    },
    notify(tone, text) {
      notice = text ? { tone, text } : undefined;
      context.redraw();
    },
    explain(error) {
      if (error instanceof ApiError && error.status === 401) host.signedOut?.();
      const text = error instanceof Error ? error.message : String(error);
      return text.charAt(0).toUpperCase() + text.slice(1).replace(/\.?$/, ".");
    },
    askToStop(target) {
      dialog = stopDialog(context, target, () => {
        dialog = undefined;
        target.closed?.();
        context.redraw();
      });
      context.notify("", "");
    },
  };

  function draw() {
    scheduled = false;
    if (!mounted) return;
    const tabs = LISTS.map(([to, title]) => context.link(to, {}, { "aria-current": to === path && "page" }, title));
    render(element, h("div.outrider", null,
      h("header.top", null, host.brand && h("strong.brand", null, host.brand), h("nav", { "aria-label": "Pages" }, tabs), h("div.bar.end.grow", null, host.extras?.())),
      h("div.notices", { role: "status" }, notice &&
        h("p.notice", { "data-tone": notice.tone }, h("span.grow", null, notice.text), iconButton("close", "Dismiss", () => context.notify("", "")))),
      h("main", { key: shown }, page?.view()),
      dialog?.()));
  }

  function placeChanged() {
    const place = new URL(host.place(), "place:/");
    [path, params] = [place.pathname.slice(1), place.searchParams];
    const [section, id, action] = path.split("/");
    const wanted = `${section}/${id ?? ""}`;
    if (wanted === shown) page?.paramsChanged?.();
    else {
      page?.close();
      [shown, dialog, notice] = [wanted, undefined, undefined];
      page = id ? runPage(context, id, action === "stop") : (LISTS.find(([to]) => to === section) ?? LISTS[0])[2](context);
    }
    context.redraw();
  }

  placeChanged();
  return {
    placeChanged,
    unmount() {
      mounted = false;
      page?.close();
      render(element, []);
    },
  };
}
