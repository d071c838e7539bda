/** @import { ActiveTrajectory, Child, Context, Page } from "../types.js" */
import { h } from "../dom.js";
import { count, dollars, duration, plural, spent } from "../format.js";
import { anomalies, badge, cell, empty, figure, icon, named, panel, searchBox, sessionLink, stopButton, table } from "../widgets.js";
import { historyTable } from "./history.js";
import { exportButton, filterOf, followRow, listPage, pager } from "./list-page.js";

const PAGE = 50;
const HEADINGS = ["Trajectory and transactions", "User and session", "#Steps", "#Agents", "#Calls", "#Elapsed", "#Cost", "#Per minute", "Budget", "#Action"];

/** @type {(context: Context) => Page} */
export function activePage(context) {
  const { api } = context.host;
  const filter = () => filterOf(context, "grade");
  const offset = () => Number(context.param("offset")) || 0;
  return listPage(context, {
    title: () => "Active trajectories",
    load: () => Promise.all([
      api.get("active", { ...filter(), offset: offset(), limit: PAGE }),
      api.get("trajectories", { ...filter(), status: "completed,failed,stopped,abandoned", limit: 8 }),
    ]),
    tools: () => [searchBox(context, "q", "Search name, user, session or id"), exportButton(context, "active", filter())],
    view([active, ended], reload) {
      /** @type {ActiveTrajectory[]} */
      const rows = active.trajectories;
      const running = plural(rows.reduce((sum, row) => sum + row.running, 0), "running transaction");
      return [
        gradeTiles(context, active.grades),
        panel(`${plural(active.total, "trajectory", "trajectories")} · ${running}${active.total > rows.length ? " on this page" : ""}`,
          rows.length ? table(HEADINGS, rows.map((row) => group(context, row, reload))) : empty("Nothing that matches is running.")),
        pager(context, {
          Previous: offset() ? { offset: Math.max(offset() - PAGE, 0) || "" } : null,
          Next: offset() + PAGE < active.total ? { offset: offset() + PAGE } : null,
        }),
        ended.trajectories.length > 0 &&
          panel([h("span.grow", null, "Recently ended"), context.link("history", filter(), {}, "All history")], historyTable(context, ended.trajectories)),
      ];
    },
  });
}

/** @type {(context: Context, grades: Record<string, number>) => Child} */
function gradeTiles(context, grades) {
  const all = Object.values(grades).reduce((sum, number) => sum + number, 0);
  return h("div.tiles", { role: "group", "aria-label": "Grade" }, ["", "heavy", "middle", "light", "unknown"].map((grade) =>
    h("button.tile", { "data-tone": grade || "running", "aria-pressed": context.param("grade") === grade, onclick: () => context.setParams({ grade, offset: "" }) },
      h("span", null, grade || "all grades"), h("strong", null, count(grade ? grades[grade] : all)))));
}

/** @type {(context: Context, row: ActiveTrajectory, reload: () => void) => Child} */
function group(context, row, reload) {
  const path = `trajectories/${row.id}`;
  const { budget } = row;
  return h("tbody.group", { key: row.id },
    h("tr.lead", { onclick: followRow },
      h("th", { scope: "rowgroup" },
        h("div.bar", null, context.link(path, {}, {}, named(row.name)), badge(row.grade), row.status === "waiting" && badge("waiting"), anomalies(row)),
        h("small", null, h("code", { title: row.id }, row.id.slice(0, 12)), " · ", row.running ? plural(row.running, "transaction") : "ending")),
      cell([h("div", null, named(row.user_id) || "–"), h("small", null, sessionLink(context, row.session_id))]),
      figure(count(row.steps)), figure(""), figure(count(row.llm_calls)), figure(duration(row.elapsed_seconds)),
      figure(spent(row.cost_usd, row.unpriced_calls)), figure(dollars(Number(row.usd_per_minute.toPrecision(2)))),
      cell(budget && h("span.budget", { title: `${Number(budget.used.toPrecision(6))} of ${budget.allowed} (${budget.limit})` },
        h("meter", { "aria-label": budget.limit, low: 0.7, high: 0.9, optimum: 0, value: budget.share }), ` ${Math.round(budget.share * 100)}%`)),
      figure(stopButton(context, { id: row.id, name: row.name, targets: row.running, ended: false, closed: reload }))),
    row.transactions.map((one) =>
      h("tr.member", { onclick: followRow },
        h("td", { colspan: 2 }, context.link(path, { card: one.id }, {}, icon(one.kind), named(one.name)), h("small", null, ` ${one.kind}`)),
        figure(count(one.steps)), figure(one.agents || "–"), figure(count(one.llm_calls)), figure(duration(one.elapsed_seconds)),
        figure(dollars(one.cost_usd)), h("td", { colspan: 3 }))));
}
