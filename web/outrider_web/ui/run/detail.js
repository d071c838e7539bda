// The pane beside the chart: a transaction's steps, or the run's events.
/** @import { Child, Context, Progress, Scene } from "../types.js" */
import { h } from "../dom.js";
import { asText, count, dollars, duration, plural, shorten } from "../format.js";
import { badge, cell, empty, figure, icon, searchBox, table } from "../widgets.js";
import { evidence } from "./evidence.js";
import { entry, itemOf } from "./replay.js";

const [WINDOW, DEEPEST] = [60, 6];

/** @type {(context: Context, seek: (cursor: number) => void) => (scene: Scene, cursor: number) => Child} */
export function detailPane(context, seek) {
  let [shift, about, revealed] = [0, "", ""];

  /** A long list is drawn only around one row. @type {(length: number, focus: number, draw: (from: number, to: number) => Child) => Child} */
  function windowed(length, focus, draw) {
    const from = Math.max(Math.min((focus < 0 ? length - WINDOW : Math.max(focus - WINDOW / 2, 0)) + shift, length - WINDOW), 0);
    const more = (/** @type {number} */ hidden, /** @type {string} */ word, /** @type {number} */ by) =>
      hidden > 0 && h("button.more", { onclick: () => ((shift += by), context.redraw()) }, `${count(hidden)} ${word}`);
    return [more(from, "earlier", -WINDOW), draw(from, from + WINDOW), more(length - from - WINDOW, "later", WINDOW)];
  }

  /** Scrolls to a row once, so that the reader can scroll away again. @type {(id: string) => (row: HTMLElement) => void} */
  const reveal = (id) => (row) => {
    if (revealed !== id) queueMicrotask(() => row.scrollIntoView({ block: "nearest" }));
    revealed = id;
  };

  /** @type {(scene: Scene) => Child} */
  function steps(scene) {
    const { moment, matches } = scene;
    const card = moment.cards.get(scene.cardId);
    if (!card) return empty("Nothing has started yet.");
    const own = card.item.kind === "missing" || moment.spans.get(card.item.id) !== card ? [] : [card];
    const rows = matches ? [...moment.spans.values()].filter(({ item }) => matches.has(item.id)) : [...own, ...asTree(card.inside)];
    const focus = rows.findIndex(({ item }) => item.id === scene.stepId);
    const target = focus >= 0 ? rows[focus] : !card.end && !matches && rows.at(-1);
    return [
      matches && h("p.padded.muted", { role: "status" }, `${plural(rows.length, "match", "matches")} in the whole run`),
      windowed(rows.length, focus < 0 && card.end ? 0 : focus, (from, to) => h("ol.steps", null, rows.slice(from, to).map((row) =>
        h("li", { key: row.item.id, "data-kind": row.item.kind, "data-tone": row.status, drawn: row === target ? reveal(row.item.id) : undefined }, step(context, scene, row))))),
    ];
  }

  /** @type {(scene: Scene, cursor: number) => Child} */
  const events = ({ recording, moment }, cursor) =>
    windowed(cursor, -1, (from, to) => table(["#Seq", "#Time", "Event", "Path"], h("tbody", null, recording.events.slice(from, Math.min(to, cursor)).map((event, at) => {
      const item = itemOf(recording, event.span_id);
      return h("tr", null, figure(event.seq), figure(duration((event.time - moment.began) / 1000)),
        cell(h("button.plain", { title: "Replay up to here", onclick: () => seek(from + at + 1) }, event.type)),
        cell(event.from ? `${event.from} → ${item?.name}` : item ? item.path : "a second record of another step"));
    }))));

  return (scene, cursor) => {
    const tab = context.param("tab");
    const subject = [tab, scene.cardId, scene.stepId, context.param("find")].join();
    if (subject !== about) [about, shift] = [subject, 0];
    const tabButton = (/** @type {string} */ name, /** @type {string} */ label) =>
      h("button.button", { "aria-pressed": tab === name, onclick: () => context.setParams({ tab: name }) }, label);
    return h("section.panel.detail", { "aria-label": "Step detail" },
      h("div.bar.padded", null, h("div.joined", null, tabButton("", "Steps"), tabButton("events", "Events")), searchBox(context, "find", "Search this run")),
      h("div.scroller", { tabindex: 0 }, tab === "events" ? events(scene, cursor) : steps(scene)));
  };
}

/** Each step follows its own parent, also where parallel nodes overlap in time. @type {(rows: Progress[]) => Progress[]} */
function asTree(rows) {
  /** @type {Map<string, Progress[]>} */
  const below = new Map();
  /** @type {Progress[]} */
  const tops = [];
  for (const row of rows) {
    (below.get(row.item.parent_step_id ?? row.item.parent_id ?? "") ?? tops).push(row);
    entry(below, row.item.id, () => []);
  }
  const [ordered, stack] = [/** @type {Progress[]} */ ([]), tops.reverse()];
  for (let row; (row = stack.pop()); ordered.push(row)) {
    // One by one: a long run has more steps than a call can have arguments.
    for (const child of (below.get(row.item.id) ?? []).reverse()) stack.push(child);
  }
  return ordered;
}

/** @type {(context: Context, scene: Scene, progress: Progress) => Child} */
function step(context, scene, progress) {
  const { item, status, start, end } = progress;
  const open = item.id === scene.stepId;
  const isDelegate = !item.card_id && item.id !== scene.cardId;
  const onclick = () => (isDelegate ? scene.select(item) : context.setParams({ card: item.card_id ?? item.id, step: open ? "" : item.id }));
  return [
    h("button.step", { "aria-expanded": !isDelegate && open, style: `--depth:${depthOf(scene, progress)}`, onclick },
      icon(item.kind),
      h("span.grow", null, h("strong.clip", null, item.model ?? item.name, h("small.kind", null, ` ${item.kind}`)), !open && h("small.clip", null, shorten(gist(scene, progress), 200))),
      item.after_stop && badge("failed", "after the stop"),
      status !== "completed" && badge(status),
      item.kind === "model" && end && h("small.figure", null, `${count(item.input_tokens)} → ${count(item.output_tokens)}`, h("br"), dollars(item.cost_usd)),
      h("small.figure.time", null, duration(((end ?? scene.now) - start) / 1000))),
    open && evidence(scene, progress),
  ];
}

/** @type {(scene: Scene, progress: Progress) => number} */
function depthOf({ recording, cardId, matches }, { item }) {
  if (matches || item.id === cardId) return 0;
  let depth = 1;
  for (let at = recording.steps.get(item.parent_step_id ?? item.parent_id ?? ""); at?.card_id === cardId && depth < DEEPEST; depth++) at = recording.steps.get(at.parent_id ?? "");
  return depth;
}

/** @type {(scene: Scene, progress: Progress) => string} */
function gist({ recording }, { item, end }) {
  const { input, output, query, answer = [], documents } = recording.content.get(item.id) ?? {};
  const said = answer.flatMap(({ parts }) => parts).map(({ name, text }) => (name ? `${name}(${text})` : text)).join(" ");
  const result = end && (item.error || said || (documents ? plural(documents.length, "chunk") : asText(output)));
  return [item.kind === "node" ? "" : shorten(asText(query ?? input), result ? 70 : 200), result].filter(Boolean).join(" → ");
}
