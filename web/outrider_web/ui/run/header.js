// What stands above the chart: the run's facts, and what an operator can do to it.
/** @import { Child, Context, Moment, Scene, Trajectory } from "../types.js" */
import { h } from "../dom.js";
import { count, date, duration, spent, tokens } from "../format.js";
import { withApps } from "../stop-dialog.js";
import { fact, named, onSubmit, operatorButton, panel, sessionLink } from "../widgets.js";
import { value } from "./evidence.js";

/** @type {Record<string, string | undefined>} */
const NO_TRACE = { waiting: "Held for sampling until the run ends", dropped: "Dropped by sampling" };

/** @type {(moment: Moment) => string} */
export const statusAt = ({ stopped, waiting }) => (stopped ? "stopped" : waiting ? "waiting" : "running");

/** @type {(context: Context, trajectory: Trajectory, scene: Scene) => Child} */
export function facts(context, trajectory, { moment, now }) {
  const { totals } = moment;
  const scope = [trajectory.environment, trajectory.tenant].filter(Boolean).join(" / ");
  const absence = NO_TRACE[trajectory.sampling ?? ""];
  const traceUrl = absence ? undefined : context.host.traceUrl?.(trajectory);
  const note = absence ?? (trajectory.sampling_reason === "incomplete" && "Kept only from a late error on");
  return h("dl.facts", null,
    fact("Cost", spent(totals.cost, totals.unpriced)),
    fact("Model calls", count(totals.calls)),
    fact("Tokens", tokens(totals.tokens, totals.calls)),
    fact("Elapsed", duration((now - moment.began) / 1000)),
    fact("Started", date(trajectory.started_at)),
    trajectory.user_id && fact("User", named(trajectory.user_id)),
    trajectory.session_id && fact("Session", sessionLink(context, trajectory.session_id)),
    scope && fact("Scope", named(scope)),
    fact("Trace", [h("code", null, trajectory.id), " ", note && h("span.muted", null, note, " "), traceUrl && h("a", { href: traceUrl, target: "_blank", rel: "noreferrer" }, "Open in Explore")]));
}

/** The outermost transaction's error, or else that of the last step to have one. @type {(moment: Moment) => Child} */
export function failure({ cards, spans }) {
  const culprit = [...cards.values()].find(({ item }) => item.error) ?? [...spans.values()].findLast(({ item }) => item.error);
  const error = culprit?.item.error;
  return error && h("p.notice", { "data-tone": "failed" }, h("span.clip", { title: error }, error));
}

/** @type {(context: Context, trajectory: Trajectory, scene: Scene) => Child} */
export function handOver(context, trajectory, { moment, recording }) {
  const waits = [...moment.spans.values()].filter(({ status }) => status === "waiting");
  const wait = waits.findLast(({ item }) => item.kind === "wait");
  const material = recording.content.get((wait ?? waits.at(-1))?.item.id ?? "")?.input;
  const resume = onSubmit(async ({ note }) => {
    const answer = await context.host.api.post(`resume?id=${trajectory.id}`, { note }).catch((error) => ({ detail: context.explain(error) }));
    if (answer.result === "success") context.notify("completed", "The run has resumed.");
    else context.notify("failed", withApps(answer.result === "no_target" ? "The run is not waiting any more." : "The run did not confirm that it resumed.", answer));
  });
  return h("div.hand-over", { key: "hand-over" }, panel("Waiting for a person", h("form.stack.padded", { onsubmit: resume },
    material != null && value(material),
    wait
      ? [h("textarea", { name: "note", rows: 2, "aria-label": "Note for the agent", placeholder: "Note for the agent" }),
        h("div.bar.end", null, operatorButton(context, { class: "solid" }, "Resume run"))]
      : h("p.muted", null, "This graph paused itself. Its application resumes it."))));
}
