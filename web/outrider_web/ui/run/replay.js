// The replay reducer: a run's state is a pure function of the events before the cursor.
/** @import { Card, Item, Moment, Progress, Recording, Totals } from "../types.js" */

/** @type {Record<string, string | undefined>} */
const ENDINGS = { "node.completed": "completed", "node.failed": "failed", "node.stopped": "stopped", "node.paused": "waiting" };

/** @type {() => Totals} */
const nothing = () => ({ steps: 0, calls: 0, unpriced: 0, tokens: 0, cost: 0, failed: 0 });

/** @type {(graph: number | undefined, ...nodes: unknown[]) => string} */
export const graphKey = (graph, ...nodes) => `${graph}\0${nodes.join("\0")}`;

/** @type {(recording: Recording, id: string) => Item | undefined} */
export const itemOf = (recording, id) => recording.steps.get(id) ?? recording.cards.get(id);

/** @type {<V>(map: Map<string, V>, key: string, make: () => V) => V} */
export function entry(map, key, make) {
  const value = map.get(key) ?? make();
  map.set(key, value);
  return value;
}

/** @type {(recording: Recording, cursor: number) => Moment} */
export function momentAt(recording, cursor) {
  const { events } = recording;
  const began = events[0]?.time ?? 0;
  /** @type {Moment} */
  const moment = {
    began, time: events[cursor - 1]?.time ?? began, waiting: false, stopped: false, totals: nothing(),
    spans: new Map(), cards: new Map(), agents: new Map(), nodes: new Map(), edges: new Map(), troubled: new Set(),
  };
  for (const { type, time, span_id } of events.slice(0, cursor)) {
    const item = itemOf(recording, span_id);
    const ending = ENDINGS[type];
    if (type === "run.waiting" || type === "run.resumed") moment.waiting = type === "run.waiting";
    else if (type === "run.stopped") moment.stopped = true;
    else if (item && type === "node.started") start(recording, moment, item, time);
    else if (item && ending) end(moment, item, time, item.status === "running" ? ending : item.status);
  }
  return moment;
}

/** Also opens the cards above it, as a parent that was never seen has no events. @type {(recording: Recording, moment: Moment, id: string, time: number) => Card | undefined} */
function openCard(recording, moment, id, time) {
  for (let item = recording.cards.get(id); item && !moment.cards.has(item.id); item = recording.cards.get(item.parent_id ?? "")) {
    const status = item.kind === "missing" ? "unknown" : "running";
    const card = { item, status, start: time, end: null, totals: nothing(), inside: [] };
    moment.cards.set(item.id, card);
    moment.cards.get(item.parent_id ?? "")?.inside.push(card);
  }
  return moment.cards.get(id);
}

/** @type {(moment: Moment, item: Item) => Totals[]} */
function totalsOf(moment, item) {
  const card = moment.cards.get(item.card_id ?? "");
  return card ? [moment.totals, card.totals, entry(moment.agents, item.agent_id ?? "", nothing)] : [];
}

/** @type {(recording: Recording, moment: Moment, item: Item, time: number) => void} */
function start(recording, moment, item, time) {
  const card = openCard(recording, moment, item.card_id ?? item.id, time);
  if (!card) return;
  /** @type {Progress} */
  const progress = item.card_id ? { item, status: item.kind === "wait" ? "waiting" : "running", start: time, end: null } : card;
  moment.spans.set(item.id, progress);
  if (item.card_id) card.inside.push(progress);
  for (const totals of totalsOf(moment, item)) {
    totals.steps++;
    if (item.kind === "model") totals.calls++;
  }
  if (item.node === undefined) return;
  entry(moment.nodes, graphKey(item.graph, item.node), () => []).push(progress);
  for (const source of item.came_from ?? []) {
    const key = graphKey(item.graph, source, item.node);
    moment.edges.set(key, (moment.edges.get(key) ?? 0) + 1);
  }
}

/** @type {(moment: Moment, item: Item, time: number, status: string) => void} */
function end(moment, item, time, status) {
  for (const progress of [moment.spans.get(item.id), moment.cards.get(item.id)]) {
    if (progress) [progress.status, progress.end] = [status, time];
  }
  if (status === "failed" && item.parent_id) moment.troubled.add(item.parent_id);
  for (const totals of totalsOf(moment, item)) {
    if (status === "failed") totals.failed++;
    if (item.kind !== "model") continue;
    totals.tokens += (item.input_tokens ?? 0) + (item.output_tokens ?? 0);
    totals.cost += item.cost_usd ?? 0;
    if (item.cost_usd == null) totals.unpriced++;
  }
}

/** The cursor just after the next, or the previous, end of a graph's node. @type {(recording: Recording, cursor: number, direction: 1 | -1) => number} */
export function nextEnding(recording, cursor, direction) {
  const { events, steps } = recording;
  const hasNodes = [...steps.values()].some((step) => step.kind === "node");
  for (let at = cursor + direction; at > 0 && at < events.length; at += direction) {
    const { type, span_id } = events[at - 1];
    const item = itemOf(recording, span_id);
    if (ENDINGS[type] && item && (!hasNodes || item.kind === "node" || item.node !== undefined)) return at;
  }
  return direction > 0 ? events.length : 0;
}
