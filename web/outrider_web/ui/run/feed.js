// Keeps a recording up to date. Nothing else in the trajectory view reads from the API.
/** @import { Context, Frame, Recording, RunEvent, Trajectory } from "../types.js" */
import { ApiError } from "../api.js";

const POLL_MS = 1500;
// A stream's first frame is sent at once, so a longer silence means that a proxy holds it back.
const FIRST_FRAME_MS = 4000;
const STREAM_AGAIN_MS = 60_000;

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
  #pollsUntil = 0;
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

  /** Reads what is new, and goes on reading if `live`. Where streams do not get through, it polls. @param {boolean} live */
  async read(live) {
    this.close();
    const { signal } = (this.#reading = new AbortController());
    const { api } = this.context.host;
    const take = (/** @type {Frame} */ frame) => {
      signal.throwIfAborted();
      this.#take(frame);
    };
    while (!signal.aborted) {
      try {
        if (!this.trajectory) take(await api.get(`${this.path}/frame`, { whole: "false" }));
        const polls = Date.now() < this.#pollsUntil;
        if (!this.#version || !live || polls || this.error) take(await api.get(`${this.path}/frame`, { after: this.#version }));
        if (!live || !this.isActive) return;
        await (polls ? pause() : this.#stream(signal, take));
        if (!this.isActive) return;
      } catch (error) {
        if (signal.aborted) return;
        const isFinal = error instanceof ApiError && error.status >= 400 && error.status < 500;
        this.error = this.context.explain(error) + (isFinal ? "" : " Trying again…");
        this.context.redraw();
        if (isFinal) return;
        await pause();
      }
    }
  }

  close() {
    this.#reading.abort();
  }

  /** However it ends, the poll that follows tells whether the sidecar is lost. @param {AbortSignal} signal @param {(frame: Frame) => void} take */
  async #stream(signal, take) {
    const silence = new AbortController();
    const timer = setTimeout(() => silence.abort(), FIRST_FRAME_MS);
    let rest = STREAM_AGAIN_MS;
    await this.context.host.api.stream(`${this.path}/frames`, { after: this.#version }, AbortSignal.any([signal, silence.signal]), (frame) => {
      clearTimeout(timer);
      rest = POLL_MS;
      take(frame);
    }).catch((error) => {
      if (!(error instanceof ApiError)) throw error;
    }).finally(() => clearTimeout(timer));
    if (!signal.aborted) this.#pollsUntil = Date.now() + rest;
  }

  /** @param {Frame} frame */
  #take(frame) {
    const { recording } = this;
    for (const group of /** @type {const} */ (["cards", "steps", "content"])) {
      /** @type {Map<string, unknown>} */
      const known = recording[group];
      // A frame from the start does not name what has gone since a long run's first sketch.
      if (!this.#version) known.clear();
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

const pause = () => new Promise((resolve) => setTimeout(resolve, POLL_MS));

/** @type {(one: RunEvent, other: RunEvent) => number} */
const byTime = (one, other) => one.time - other.time || one.seq - other.seq;
