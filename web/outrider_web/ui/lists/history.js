/** @import { Child, Context, Page, Trajectory } from "../types.js" */
import { h } from "../dom.js";
import { count, duration, plural, spent, tokens } from "../format.js";
import { anomalies, badge, cell, dateCell, empty, figure, named, panel, searchBox, select, sessionLink, table } from "../widgets.js";
import { exportButton, filterOf, followRow, linkedFilters, listPage, pager } from "./list-page.js";

const HEADINGS = ["Trajectory", "Status", "Grade", "User", "Session", "Started", "#Time", "#Calls", "#Tokens", "#Cost"];
/** @type {Record<string, string[][]>} */
const CHOICES = {
  status: [["", "Any status"], ["running"], ["waiting"], ["completed"], ["failed"], ["stopped"], ["abandoned"]],
  grade: [["", "Any grade"], ["heavy"], ["middle"], ["light"], ["unknown"]],
  anomalous: [["", "All runs"], ["true", "Anomalies only"]],
  hours: [["", "Any time"], ["1", "Last hour"], ["24", "Last 24 hours"], ["168", "Last 7 days"]],
};

/** @type {(context: Context) => Page} */
export function historyPage(context) {
  const { time } = context.host;
  // A session is shown whole, however long ago it began.
  const showsPast = () => !context.param("session_id");
  function filter() {
    const hours = Number(context.param("hours"));
    const given = filterOf(context, "status", "grade", "anomalous", "session_id", "agent_id", "since", "until");
    if (time) return showsPast() ? { ...given, ...time.range() } : given;
    return hours ? { ...given, since: new Date(Date.now() - hours * 3_600_000).toJSON() } : given;
  }
  return listPage(context, {
    title: () => (context.param("session_id") ? `Session ${context.param("session_id")}` : "History"),
    showsPast,
    load: () => context.host.api.get("trajectories", { ...filter(), before: context.param("before"), limit: 100 }),
    tools: () => [
      searchBox(context, "q", "Search name, agent, user, session or id"),
      Object.entries(CHOICES).map(([name, options]) => !(time && name === "hours") &&
        select(`Filter by ${name}`, context.param(name), options, (value) => context.setParams({ [name]: value, before: "" }))),
      linkedFilters(context, "agent_id"),
      exportButton(context, "trajectories", filter()),
    ],
    view(/** @type {{trajectories: Trajectory[], next_before: number | null}} */ { trajectories: rows, next_before: before }) {
      const sum = (/** @type {"cost_usd" | "unpriced_calls"} */ name) => rows.reduce((total, row) => total + (row[name] ?? 0), 0);
      return [
        panel(`${plural(rows.length, "trajectory", "trajectories")} shown · ${spent(sum("cost_usd"), sum("unpriced_calls"))}`,
          rows.length ? historyTable(context, rows) : empty(time && showsPast() ? "No trajectory in this time range matches." : "No trajectory matches.")),
        pager(context, { Newest: context.param("before") ? { before: "" } : null, Older: before ? { before } : null }),
      ];
    },
  });
}

/** @type {(context: Context, rows: Trajectory[]) => Child} */
export const historyTable = (context, rows) =>
  table(HEADINGS, h("tbody", null, rows.map((row) =>
    h("tr", { onclick: followRow },
      cell(context.link(`trajectories/${row.id}`, {}, {}, named(row.name))), cell([badge(row.status), anomalies(row)]), cell(badge(row.grade)),
      cell(named(row.user_id)), cell(sessionLink(context, row.session_id)), dateCell(row.started_at), figure(duration(row.duration_seconds)),
      figure(count(row.llm_calls)), figure(tokens(row.input_tokens + row.output_tokens, row.llm_calls)), figure(spent(row.cost_usd, row.unpriced_calls))))));
