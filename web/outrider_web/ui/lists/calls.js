/** @import { Call, Child, Context, Page } from "../types.js" */
import { h } from "../dom.js";
import { duration, plural } from "../format.js";
import { badge, cell, empty, figure, named, panel, searchBox, sessionLink, table } from "../widgets.js";
import { filterOf, followRow, listPage } from "./list-page.js";

/** @type {(context: Context) => Page} */
export const callsPage = (context) =>
  listPage(context, {
    title: () => "Model calls in flight",
    load: () => context.host.api.get("calls", filterOf(context)),
    tools: () => searchBox(context, "q", "Search name, user, session or id"),
    view: ({ calls }) => panel(plural(calls.length, "call"), callsTable(context, calls)),
  });

/** @type {(context: Pick<Context, "link">, calls: Call[]) => Child} */
export function callsTable(context, calls) {
  const row = (/** @type {Call} */ { trajectory, ...call }) =>
    h("tr", { onclick: followRow },
      cell(context.link(`trajectories/${trajectory.id}`, { step: call.id }, {}, named(call.model))),
      cell(named(call.agent_id)), cell(named(trajectory.name)), cell(badge(trajectory.grade)), cell(named(trajectory.user_id)),
      cell(sessionLink(context, trajectory.session_id)), figure(duration(call.elapsed_seconds)));
  return calls.length
    ? table(["Model", "Agent", "Trajectory", "Grade", "User", "Session", "#Elapsed"], h("tbody", null, calls.map(row)))
    : empty("No model call is in flight. Only programs with the SDK report a call before it ends.");
}
