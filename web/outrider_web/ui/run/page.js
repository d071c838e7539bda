// The trajectory view.
/** @import { Context, Moment, Page, Scene, StopTarget, Trajectory } from "../types.js" */
import { h } from "../dom.js";
import { TimeControl } from "../time-control.js";
import { anomalies, badge, empty, problem, stopButton } from "../widgets.js";
import { flowChart, graphs, subtotals } from "./charts.js";
import { detailPane } from "./detail.js";
import { Feed } from "./feed.js";
import { facts, failure, handOver, statusAt } from "./header.js";
import { Player } from "./player.js";
import { itemOf, momentAt } from "./replay.js";

/** @type {(context: Context, id: string, asksToStop: boolean) => Page} */
export function runPage(context, id, asksToStop) {
  const opened = new Set();
  const feed = new Feed(context, id, received);
  const { recording } = feed;
  /** @type {TimeControl} */
  const clock = new TimeControl(context, () => feed.read(clock.isLive), true);
  const player = new Player(recording, (settled) => (settled ? context.setParams({ at: player.at }) : context.redraw()));
  const detail = detailPane(context, (cursor) => player.seek(cursor));
  const ticker = setInterval(() => feed.isActive && clock.isLive && context.redraw(), 500);
  let wasLive = clock.isLive;
  if (/^\d+$/.test(context.param("at"))) player.at = Number(context.param("at"));
  feed.read(wasLive);

  function received() {
    if (!feed.isActive) clock.close();
    if (asksToStop && feed.trajectory) {
      asksToStop = false;
      context.askToStop({ ...target(feed.trajectory), closed: () => context.host.navigate(context.host.place().replace(/\/stop\b/, ""), true) });
    }
    context.redraw();
  }

  /** @type {(trajectory: Trajectory) => StopTarget} */
  function target({ id, name }) {
    const open = [...recording.cards.values()].filter((card) => ["running", "waiting", "unknown"].includes(card.status));
    return { id, name, targets: feed.isActive ? open.length : 0, ended: !feed.isActive };
  }

  /** @type {(moment: Moment) => Set<string> | null} */
  function search(moment) {
    const text = context.param("find").trim().toLowerCase();
    if (!text) return null;
    const found = [...moment.spans.values()].filter(({ item, end }) => {
      const { output, answer, documents, ...inputs } = recording.content.get(item.id) ?? {};
      return mentions([item.id, item.name, item.model, inputs, end && [item.error, output, answer, documents]], text);
    });
    return new Set(found.map(({ item }) => item.id));
  }

  /** @returns {Scene} */
  function sceneNow() {
    const moment = momentAt(recording, player.cursor);
    if (player.at === null && !feed.isActive) {
      for (const one of [...moment.spans.values(), ...moment.cards.values()]) if (!one.end && one.status !== "unknown") one.status = "unfinished";
    }
    const atWork = player.at === null && feed.isActive && [...moment.cards.values()].some((card) => !card.end);
    const latest = recording.events[player.cursor - 1]?.span_id ?? "";
    // A replay opens the step at its cursor, unless the reader has chosen one.
    const stepId = context.param("step") || (player.at !== null && !context.param("card") ? latest : "");
    const step = itemOf(recording, stepId);
    const cards = [...moment.cards.values()];
    const first = cards.find((card) => card.totals.calls) ?? cards.find((card) => card.totals.steps) ?? cards.at(0);
    const cardId = [step?.card_id, step?.id, context.param("card"), first?.item.id].find((one) => one && moment.cards.has(one)) ?? "";
    return {
      recording, moment, cardId, stepId, matches: search(moment),
      now: atWork ? feed.heard.there + (clock.isLive ? Date.now() - feed.heard.here : 0) : moment.time,
      select: (item) => context.setParams({ card: item.card_id ?? item.id, step: item.card_id ? item.id : "", tab: "", find: "" }),
      isOpen: (key) => opened.has(key),
      toggle(key) {
        if (!opened.delete(key)) opened.add(key);
        context.redraw();
      },
    };
  }

  function view() {
    const { trajectory } = feed;
    if (!trajectory) return h("div.list", null, h("h1", null, "Trajectory"), problem(feed.error) || empty("Loading…"));
    const scene = sceneNow();
    const isNow = player.at === null;
    const { stop } = trajectory;
    return h("div.run", null,
      h("div.bar", null,
        h("h1.clip", { title: trajectory.name }, trajectory.name),
        h("div.bar.grow.state", null, isNow
          ? [badge(trajectory.status), badge(trajectory.grade), anomalies(trajectory)]
          : [badge(statusAt(scene.moment)), badge("replay", feed.isActive ? "replay: the run itself goes on" : "replay")]),
        clock.view(!feed.isActive),
        feed.isActive && stopButton(context, target(trajectory))),
      facts(context, trajectory, scene),
      problem(feed.error),
      isNow && stop && h("p.notice", { "data-tone": "stopped" }, `Stop ordered by ${stop.by}: ${stop.reason}`),
      isNow && trajectory.status === "failed" && failure(scene.moment),
      player.view(scene.moment, feed.isActive),
      h("div.panes", null,
        h("div.charts", null, isNow && trajectory.status === "waiting" && handOver(context, trajectory, scene), flowChart(scene), graphs(scene), subtotals(scene)),
        detail(scene, player.cursor)));
  }

  return {
    view,
    paramsChanged() {
      clock.sync();
      if (wasLive !== clock.isLive) clock.playing ? feed.read(clock.isLive) : feed.close();
      wasLive = clock.isLive;
    },
    close() {
      for (const part of [feed, clock, player]) part.close();
      clearInterval(ticker);
    },
  };
}

/** @type {(value: unknown, text: string) => boolean} */
function mentions(value, text) {
  if (value && typeof value === "object") return Object.values(value).some((inner) => mentions(inner, text));
  return value != null && String(value).toLowerCase().includes(text);
}
