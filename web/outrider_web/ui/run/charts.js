// The flow chart, the graphs and the subtotals.
/** @import { Card, Child, Graph, Scene } from "../types.js" */
import { h } from "../dom.js";
import { count, duration, plural, spent, tokens } from "../format.js";
import { badge, cell, empty, figure, icon, named, panel, table } from "../widgets.js";
import { HEIGHT, TILE_HEIGHT, WIDTH, layOutFlow } from "./flow-layout.js";
import { graphKey } from "./replay.js";

/** @type {(x: number, y: number, width: number, height: number) => string} */
const box = (x, y, width, height) => `left:${x}px;top:${y}px;width:${width}px;height:${height}px`;

/** @type {(width: number, height: number, lines: Child, ...children: Child[]) => Child} */
const canvas = (width, height, lines, ...children) =>
  h("div.canvas", { style: `--width:${width}px;height:${height}px` }, h("svg.lines", { width, height, "aria-hidden": true }, lines), children);

/** @type {(scene: Scene) => Child} */
export function flowChart(scene) {
  const { boxes, gaps, width, height } = layOutFlow(scene.moment.cards, scene.isOpen);
  const lines = boxes.map(({ parent, x, y }) => parent && h("path", { d: `M${parent.x + WIDTH} ${parent.y + 15}h12V${y + 15}H${x}` }));
  return panel("Flow", !boxes.length ? empty("Nothing has started yet.") : h("div.scroller.flow", null, canvas(width, height, lines,
    gaps.map(({ y, ms }) => h("div.gap", { style: `top:${y}px` }, `${duration(ms / 1000)} later`)),
    boxes.map(({ card, fold, x, y }) => fold
      ? h("button.fold", { key: fold.key, style: box(x, y, WIDTH, TILE_HEIGHT), "aria-expanded": scene.isOpen(fold.key), onclick: () => scene.toggle(fold.key) }, fold.label)
      : [h("span.tick", { style: `top:${y + 6}px` }, duration((card.start - scene.moment.began) / 1000)), transaction(scene, card, x, y)]))));
}

/** @type {(scene: Scene, card: Card, x: number, y: number) => Child} */
function transaction(scene, { item, status, start, end, totals, inside }, x, y) {
  const delegates = inside.length - totals.steps;
  const faded = scene.matches && ![item, ...inside.map((one) => one.item)].some(({ id }) => scene.matches?.has(id));
  const props = { key: item.id, style: box(x, y, WIDTH, HEIGHT), title: item.name, "data-tone": status, class: faded && "faded" };
  return h("button.card", { ...props, "aria-pressed": item.id === scene.cardId, onclick: () => scene.select(item) },
    h("span.row", null, icon(item.kind), h("small.kind.grow", null, item.kind), badge(status, status === "unknown" ? "not seen" : status)),
    h("strong.clip", null, item.name),
    h("small.clip", null, plural(totals.steps, "step"), item.kind !== "missing" && ` · ${duration(((end ?? scene.now) - start) / 1000)}`),
    h("small.clip", null, totals.calls > 0 ? spent(totals.cost, totals.unpriced) : delegates > 0 && `delegates to ${count(delegates)}`,
      totals.failed > 0 && [totals.calls + delegates > 0 && " · ", h("span.trouble", null, `${totals.failed} failed`)]));
}

/** @type {(scene: Scene) => Child} */
export const graphs = (scene) =>
  scene.recording.graphs.length > 0 &&
  panel("Graph", h("div.scroller.graphs", { tabindex: 0 }, scene.recording.graphs.map((graph) =>
    h("figure", null, h("figcaption.clip", { title: graph.title }, h("bdi", null, graph.title)), drawGraph(scene, graph)))));

/** @type {(scene: Scene, graph: Graph) => Child} */
function drawGraph({ moment, recording, stepId, select }, graph) {
  const [width, height] = graph.node_size;
  const runsOf = (/** @type {string} */ name) => moment.nodes.get(graphKey(graph.id, name)) ?? [];
  const lines = graph.edges.map(({ from, to, points }) => {
    const last = runsOf(from).at(-1);
    const announced = last?.end && recording.content.get(last.item.id)?.next_node === to;
    const taken = moment.edges.get(graphKey(graph.id, from, to)) ?? (announced ? 1 : 0);
    return h("path.edge", { d: curve(points, width), "data-from": from, "data-to": to, "data-taken": taken });
  });
  return canvas(graph.width, graph.height, lines, graph.nodes.map(({ name, x, y }) => {
    const runs = runsOf(name);
    const shown = runs.findLast((run) => !run.end) ?? runs.at(-1);
    const chosen = runs.findIndex((run) => run.item.id === stepId);
    const status = shown?.status ?? "not visited";
    const troubled = runs.some((run) => run.status === "failed" || moment.troubled.has(run.item.id));
    const label = `${name}: ${status}, ${plural(runs.length, "run")}${troubled ? ", with a failure" : ""}`;
    return h("button.node", {
      style: box(x - width / 2, y - height / 2, width, height), "data-tone": status, title: label,
      "aria-pressed": chosen >= 0, disabled: !shown, onclick: () => select(runs[(chosen + 1) % runs.length].item),
    }, h("span.clip.grow", null, name.length > 18 ? name.replace(/^[A-Z]\w+\./, "…") : name), troubled && h("span.trouble", null, "!"), runs.length > 1 && h("small", null, `×${count(runs.length)}`), h("span.spoken", null, status));
  }));
}

/** With its arrowhead. A single point is a node that leads to itself. @type {(points: [number, number][], nodeWidth: number) => string} */
function curve(points, nodeWidth) {
  const [[x, y], ...rest] = points;
  if (!rest.length) return `M${x + nodeWidth / 2} ${y - 8}c34 -14 34 30 0 16m6 -3l-6 3l4 5`;
  const bends = rest.map(([toX, toY], at) => {
    const [fromX, fromY] = points[at];
    return `C${fromX} ${(fromY + toY) / 2} ${toX} ${(fromY + toY) / 2} ${toX} ${toY}`;
  });
  const back = rest[0][1] > y ? -5 : 5;
  return `M${x} ${y}${bends.join("")}m-4 ${back}l4 ${-back}l4 ${back}`;
}

/** @type {(scene: Scene) => Child} */
export const subtotals = ({ moment }) =>
  moment.agents.size > 0 &&
  panel("Per agent", table(["Agent", "#Steps", "#Calls", "#Tokens", "#Cost"], h("tbody", null, [...moment.agents].slice(0, 200).map(([agent, totals]) =>
    h("tr", null, cell(named(agent)), [count(totals.steps), count(totals.calls), tokens(totals.tokens, totals.calls), spent(totals.cost, totals.unpriced)].map(figure))))));
