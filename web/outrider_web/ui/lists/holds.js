/** @import { Context, Page } from "../types.js" */
import { h } from "../dom.js";
import { chosenScopes, scopeKey, scopeName, scopeOf } from "../scopes.js";
import { cell, dateCell, empty, figure, named, onSubmit, operatorButton, panel, table } from "../widgets.js";
import { listPage } from "./list-page.js";

/** @typedef {Record<string, string>} Row */
const LENGTHS = [["3600", "For an hour"], ["86400", "For a day"], ["", "Until lifted"]];
const prose = (/** @type {string} */ text) => h("td.prose", null, text || "–");

/** @type {(context: Context) => Page} */
export function holdsPage(context) {
  const { api, time } = context.host;
  return listPage(context, {
    title: () => "Holds and audit log",
    showsPast: () => true,
    load: () => Promise.all([api.get("holds"), api.get("audit", time?.range())]),
    view([{ holds: all }, { entries }], reload, scopes) {
      const chosen = chosenScopes(context);
      const holds = all.filter((/** @type {Row} */ hold) => !chosen.length ||
        chosen.some(({ environment, tenant }) => (hold.environment ?? environment) === environment && (hold.tenant ?? tenant) === tenant));
      // With scopes chosen, the form offers those first, so that work on staging does not hold production.
      const [everywhere, each] = [h("option", { value: "" }, "In all scopes"), (chosen.length ? chosen : scopes).map((scope) =>
        h("option", { value: scopeKey(scope) }, `In ${scopeName(scope)}`))];
      const order = (/** @type {string} */ path, /** @type {object} */ body, done = () => {}) =>
        api.post(path, body).then(() => void (done(), context.notify("", ""), reload()), (error) => context.notify("failed", context.explain(error)));
      const holdRow = (/** @type {Row} */ { agent, user, environment, tenant, reason, source, until }) =>
        h("tr", null,
          cell([agent ? "agent " : "user ", named(agent || user)]), cell(named(environment ?? "all")), cell(named(tenant ?? "all")), prose(reason), cell(source),
          until ? dateCell(until) : cell("no end"),
          figure(operatorButton(context, { onclick: () => order("holds/lift", { agent, user, environment, tenant }) }, "Lift")));
      const block = onSubmit(async ({ kind, subject, scope, seconds, reason }, form) => {
        const hold = { [kind]: subject, ...(scope && scopeOf(scope)), seconds: Number(seconds) || null, reason };
        if (!context.host.whyReadOnly) await order("holds", hold, () => form.reset());
      });
      const auditRow = (/** @type {Row} */ { time, who, action, target, reason, result }) =>
        h("tr", null, dateCell(time), cell(who), cell(action),
          /^[0-9a-f]{32}$/.test(target) ? cell(context.link(`trajectories/${target}`, {}, {}, target)) : prose(target), prose(reason), cell(result));
      return [
        panel("Holds",
          holds.length ? table(["Held", "Environment", "Tenant", "Reason", "Source", "Until", "#Action"], h("tbody", null, holds.map(holdRow))) : empty("No agent or user is held."),
          h("form.bar.padded", { onsubmit: block },
            h("select", { name: "kind", "aria-label": "What to hold" }, h("option", { value: "agent" }, "Agent"), h("option", { value: "user" }, "User")),
            h("input", { name: "subject", "aria-label": "Name or id", placeholder: "Name or id", required: true, maxlength: 256 }),
            h("input.grow", { name: "reason", "aria-label": "Reason", placeholder: "Reason", maxlength: 256 }),
            (chosen.length > 0 || scopes.length > 1) &&
              h("select", { key: `in ${context.param("scopes")}`, name: "scope", "aria-label": "Where to hold" }, chosen.length ? [each, everywhere] : [everywhere, each]),
            h("select", { name: "seconds", "aria-label": "For how long" }, LENGTHS.map(([value, text]) => h("option", { value }, text))),
            operatorButton(context, { class: "danger" }, "Hold"))),
        panel("Audit log", entries.length ? table(["Time", "Who", "Action", "Target", "Reason", "Result"], h("tbody", null, entries.map(auditRow))) : empty(time ? "Nothing was ordered in this time range." : "Nothing has been ordered yet.")),
      ];
    },
  });
}
