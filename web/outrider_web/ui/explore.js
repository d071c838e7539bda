/** @import { Trajectory } from "./types.js" */
import { withQuery } from "./api.js";

/** The trajectory's trace in Grafana. @type {(grafanaUrl: string, tempoUid: string, trajectory: Trajectory) => string} */
export function exploreUrl(grafanaUrl, uid, { id, started_at, duration_seconds }) {
  const [start, margin] = [Date.parse(started_at), 3_600_000];
  const range = { from: String(start - margin), to: String(start + Math.ceil(duration_seconds * 1000) + margin) };
  const queries = [{ refId: "A", datasource: { type: "tempo", uid }, queryType: "traceql", query: id }];
  return withQuery(`${grafanaUrl}/explore`, { schemaVersion: 1, panes: JSON.stringify({ trace: { datasource: uid, queries, range } }) });
}
