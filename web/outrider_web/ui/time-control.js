/** @import { Child, Context } from "./types.js" */
import { h } from "./dom.js";
import { icon, iconButton, select } from "./widgets.js";

const INTERVALS = ["10", "15", "20", "25", "30"].map((seconds) => [seconds, `Every ${seconds} s`]);

/** Decides when a page reads anew. Its state is in the URL, so a pop-out keeps it. */
export class TimeControl {
  #timer = 0;
  #seconds = 0;
  #isUpdating = false;

  /** @param {Context} context @param {() => Promise<void>} refresh @param {boolean} streams Whether the page can be live. */
  constructor(context, refresh, streams) {
    this.context = context;
    this.refresh = refresh;
    this.streams = streams;
    this.options = streams ? [["live", "Live"], ...INTERVALS] : INTERVALS;
    this.sync();
  }

  get playing() {
    return (this.context.param("play") || (this.streams ? "1" : "0")) === "1";
  }

  get interval() {
    return (this.options.find(([value]) => value === this.context.param("every")) ?? this.options[0])[0];
  }

  get isLive() {
    return this.playing && this.interval === "live";
  }

  sync() {
    const seconds = (this.playing && Number(this.interval)) || 0;
    if (seconds === this.#seconds) return;
    this.close();
    this.#seconds = seconds;
    if (seconds) this.#timer = setInterval(() => this.#update(), seconds * 1000);
  }

  /** A new reading voids the one before it, so over a slow sidecar neither an answer nor a failure would ever show. */
  async #update() {
    if (this.#isUpdating) return;
    this.#isUpdating = true;
    await this.refresh().finally(() => (this.#isUpdating = false));
  }

  close() {
    clearInterval(this.#timer);
  }

  /** @returns {Child} */
  view(disabled = false) {
    const { context, playing } = this;
    const popOut = () => open(context.host.href(context.host.place()), "_blank", "popup,noopener,width=1280,height=800");
    return [
      h("div.joined", { role: "group", "aria-label": "Time control" },
        h("button.button", { disabled, onclick: () => context.setParams({ play: playing ? "0" : "1" }) },
          icon(playing ? "pause" : "play"), playing ? "Freeze" : "Follow"),
        iconButton("refresh", "Refresh", this.refresh, { disabled }),
        select("Update interval", this.interval, this.options, (every) => context.setParams({ every }), { disabled })),
      iconButton("popout", "Open in a new window", popOut),
    ];
  }
}
