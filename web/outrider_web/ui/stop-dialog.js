/** @import { Child, Context, StopTarget } from "./types.js" */
import { h } from "./dom.js";
import { plural } from "./format.js";
import { fact, iconButton, onSubmit, problem } from "./widgets.js";

/** @type {Record<string, [tone: string, text: string]>} */
const RESULTS = {
  success: ["completed", "The stop was accepted."],
  unconfirmed: ["waiting", "The stop was sent, but not confirmed within 3 s. The run may have stopped; trying again is safe."],
  key_error: ["failed", "The key is wrong. Nothing was stopped."],
  no_target: ["waiting", "There was nothing to stop: the run has ended."],
  send_failed: ["failed", "No SDK is connected to take the stop. It is stored: the gate enforces it, and an SDK gets it on connecting."],
  error: ["failed", "The stop failed."],
};

/** @type {(text: string, answer: {apps?: string[], detail?: string}) => string} */
export const withApps = (text, { apps, detail }) => [text, detail, apps?.length && `(${apps.join(", ")})`].filter(Boolean).join(" ");

/** @type {(context: Context, target: StopTarget, closed: () => void) => () => Child} */
export function stopDialog(context, target, closed) {
  let revealed = false;
  let busy = false;
  /** @type {HTMLDialogElement | undefined} */
  let dialog;
  const refusal = context.host.whyReadOnly || (target.ended ? "This run has already ended." : "");

  const confirm = onSubmit(async ({ key, reason }) => {
    busy = true;
    context.redraw();
    const answer = await context.host.api
      .post(`stop?id=${target.id}`, { key, reason })
      .catch((error) => ({ result: "error", detail: context.explain(error) }));
    const [tone, text] = RESULTS[answer.result] ?? RESULTS.error;
    context.notify(tone, withApps(text, answer));
    dialog?.close();
  });
  const reveal = () => {
    revealed = !revealed;
    context.redraw();
  };
  const show = (/** @type {HTMLDialogElement} */ element) => {
    if (!dialog) (dialog = element).showModal();
  };

  return () =>
    h("dialog", { key: "stop", "aria-labelledby": "stop-title", drawn: show, onclose: closed },
      h("form.stack", { onsubmit: confirm },
        h("h2", { id: "stop-title" }, "Stop this run?"),
        h("dl.facts", null, fact("Name", target.name), fact("Targets", plural(target.targets, "running transaction")), fact("Id", h("code", null, target.id))),
        h("p.muted", null, "Model calls in flight are cut, and later ones refused. A stop cannot be undone."),
        problem(refusal),
        h("label", { for: "stop-key" }, "Stop key"),
        h("div.joined", null,
          h("input.grow", { id: "stop-key", name: "key", type: revealed ? "text" : "password", required: true, autocomplete: "off", disabled: !!refusal }),
          iconButton("eye", "Reveal the key", reveal, { "aria-pressed": revealed })),
        h("label", { for: "stop-reason" }, "Reason (optional)"),
        h("input", { id: "stop-reason", name: "reason", maxlength: 256, disabled: !!refusal }),
        h("div.bar.end", null,
          h("button.button", { type: "button", onclick: () => dialog?.close() }, "Cancel"),
          h("button.button.danger.solid", { disabled: !!refusal || busy }, busy ? "Stopping…" : "Stop run"))));
}
