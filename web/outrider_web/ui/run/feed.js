// Keeps a recording up to date. Nothing else in the trajectory view reads from the API.
/** @import { Context, Frame, Recording, RunEvent, Trajectory } from "../types.js" */
import { ApiError, lost } from "../api.js";

const RETRY_MS = 1500;

export class Feed {
  /** @type {Recording} */
  recording = { cards: new Map(), steps: new Map(), content: new Map(), graphs: [], events: [] };
  /** @type {Trajectory | undefined} */
  trajectory;
  error = "";
  /** The sidecar's clock at the last frame, and this browser's. */
  heard = { there: 0, here: 0 };
  #version = 0;
  #seq = 0;
  #reading = new AbortController();

  /** @param {Context} context @param {string} id @param {() => void} changed */
  constructor(context, id, changed) {
    this.context = context;
    this.path = `trajectories/${id}`;
    this.changed = changed;
  }

  get isActive() {
    return ["running", "waiting"].includes(this.trajectory?.status ?? "");
  }

  /** Reads what is new, and goes on reading if `live`. Where streams do not get through, its retries poll. @param {boolean} live */
  async read(live) {
    this.close();
    const { signal } = (this.#reading = new AbortController());
    const { api } = this.context.host;
    const take = (/** @type {Frame} */ frame) => signal.aborted || this.#take(frame);
    while (!signal.aborted) {
      try {
        if (!this.trajectory) take(await api.get(`${this.path}/frame`, { whole: "false" }));
        if (!this.#version || !live || this.error) take(await api.get(`${this.path}/frame`, { after: this.#version }));
        if (!live || !this.isActive) return;
        await api.stream(`${this.path}/frames`, { after: this.#version }, signal, take);
        return this.isActive ? lost() : undefined;
      } catch (error) {
        if (signal.aborted) return;
        const isFinal = error instanceof ApiError && error.status >= 400 && error.status < 500;
        this.error = this.context.explain(error) + (isFinal ? "" : " Trying again…");
        this.context.redraw();
        if (isFinal) return;
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  }

  close() {
    this.#reading.abort();
  }

  /** @param {Frame} frame */
  #take(frame) {
    const { recording } = this;
    for (const group of /** @type {const} */ (["cards", "steps", "content"])) {
      /** @type {Map<string, unknown>} */
      const known = recording[group];
      for (const [id, value] of Object.entries(frame[group])) value ? known.set(id, value) : known.delete(id);
    }
    const fresh = frame.events.filter((event) => event.seq > this.#seq);
    this.#seq = fresh.at(-1)?.seq ?? this.#seq;
    recording.events = recording.events.concat(fresh).sort(byTime);
    recording.graphs = frame.graphs ?? recording.graphs;
    if (frame.whole) this.#version = frame.version;
    [this.trajectory, this.error, this.heard] = [frame.trajectory, "", { there: frame.now, here: Date.now() }];
    this.changed();
  }
}

/** @type {(one: RunEvent, other: RunEvent) => number} */
const byTime = (one, other) => one.time - other.time || one.seq - other.seq;
