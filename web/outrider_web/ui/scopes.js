// Scopes as the address and the API spell them, and their picker.
/** @import { Child, Context, Scope } from "./types.js" */
import { h } from "./dom.js";
import { named } from "./widgets.js";

/** @type {(scope: Scope) => string} */
export const scopeKey = ({ environment, tenant }) => [environment, tenant].map(encodeURIComponent).join("/");

/** @type {(scope: Scope) => string} */
export const scopeName = ({ environment, tenant }) => (environment || "No environment") + (tenant && ` / ${tenant}`);

/** @type {(key: string) => Scope} */
export function scopeOf(key) {
  // Unlike decodeURIComponent, this takes a mistyped address too.
  const [environment, tenant = ""] = key.split("/").map((name) => new URLSearchParams(`name=${name}`).get("name") ?? "");
  return { environment, tenant };
}

/** None means all. @type {(context: Context) => Scope[]} */
export const chosenScopes = (context) => context.param("scopes").split(",").filter(Boolean).map(scopeOf);

/** @type {(context: Context, known: Scope[]) => Child} */
export function scopePicker(context, known) {
  const chosen = chosenScopes(context).map(scopeKey);
  const choose = (/** @type {string[]} */ keys) => context.setParams({ scopes: keys.join(","), offset: "", before: "" });
  // A chosen scope that the store no longer has is listed too, or it could not be cleared.
  const options = [...new Set([...known.map(scopeKey), ...chosen])].map((key) => {
    const checked = chosen.includes(key);
    const onchange = () => choose(checked ? chosen.filter((one) => one !== key) : [...chosen, key]);
    return h("label.bar", null, h("input", { type: "checkbox", checked, onchange }), named(scopeName(scopeOf(key))));
  });
  return (known.length > 1 || chosen.length > 0) &&
    h("details.picker", { drawn: (/** @type {HTMLElement} */ element) => element.addEventListener("focusout", closeOnLeaving) },
      h("summary.button", null, named(`Scopes: ${chosen.length === 1 ? scopeName(scopeOf(chosen[0])) : chosen.length || "all"}`)),
      h("div.panel.stack", { tabindex: -1 }, options));
}

/** @this {HTMLElement} @param {FocusEvent} event */
function closeOnLeaving(event) {
  if (!this.contains(/** @type {Node | null} */ (event.relatedTarget))) this.removeAttribute("open");
}
