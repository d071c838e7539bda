// The replay's cursor. It moves over events that the page already has, and touches nothing else.
/** @import { Child, Moment, Recording } from "../types.js" */
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { icon, iconButton, select } from "../widgets.js";
import { nextEnding } from "./replay.js";

const SPEEDS = ["0.5", "1", "2", "4", "16"].map((speed) => [speed, `${speed}×`]);
const [SHORTEST_MS, LONGEST_MS] = [60, 1200];

export class Player {
  /** Null follows the newest event. @type {number | null} */
  at = null;
  #timer = 0;
  #speed = "1";

  /** @param {Recording} recording @param {(settled: boolean) => void} moved Settled when the cursor has come to rest. */
  constructor(recording, moved) {
    this.recording = recording;
    this.moved = moved;
  }

  get cursor() {
    return Math.min(this.at ?? Infinity, this.recording.events.length);
  }

  /** @param {number} cursor */
  seek(cursor, settled = true) {
    this.close();
    this.at = cursor < this.recording.events.length ? cursor : null;
    this.moved(settled);
  }

  /** @param {number} cursor */
  #playFrom(cursor) {
    const { events } = this.recording;
    this.seek(cursor, cursor >= events.length);
    if (this.at === null) return;
    const gap = Math.min(Math.max(events[cursor].time - events[Math.max(cursor - 1, 0)].time, SHORTEST_MS), LONGEST_MS);
    this.#timer = setTimeout(() => this.#playFrom(cursor + 1), gap / Number(this.#speed));
  }

  close() {
    clearTimeout(this.#timer);
    this.#timer = 0;
  }

  /** @param {Moment} moment @param {boolean} isActive @returns {Child} */
  view(moment, isActive) {
    const { cursor, recording } = this;
    const total = recording.events.length;
    const position = `${count(cursor)} / ${count(total)} events · ${duration((moment.time - moment.began) / 1000)}`;
    const drag = (/** @type {any} */ event) => this.seek(event.target.valueAsNumber, event.type === "change");
    return h("div.panel.bar.player", { role: "group", "aria-label": "Replay", "data-replaying": this.at !== null },
      h("div.joined", null,
        iconButton("previous", "Previous completed node", () => this.seek(nextEnding(recording, cursor, -1))),
        h("button.button.play", { onclick: () => (this.#timer ? this.seek(this.cursor) : this.#playFrom(this.at ?? 0)) },
          icon(this.#timer ? "pause" : "play"), this.#timer ? "Pause replay" : "Play replay"),
        iconButton("next", "Next completed node", () => this.seek(nextEnding(recording, cursor, 1))),
        select("Replay speed", this.#speed, SPEEDS, (speed) => (this.#speed = speed))),
      h("input.grow", { type: "range", "aria-label": "Replay cursor", "aria-valuetext": position, min: 0, max: total, value: cursor, oninput: drag, onchange: drag }),
      h("span.muted.position", null, position),
      h("button.button", { disabled: this.at === null, onclick: () => this.seek(total) }, isActive ? "Back to now" : "To the end"));
  }
}
