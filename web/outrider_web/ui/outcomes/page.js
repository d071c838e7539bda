// The weakest outcomes: what was asked and answered, and who found fault with it.
/** @import { Child, Context, Page } from "../types.js" */
import { h } from "../dom.js";
import { date, plural, shorten } from "../format.js";
import { exportButton, filterOf, linkedFilters, listPage, pager } from "../lists/list-page.js";
import { badge, cell, empty, named, panel, searchBox, select, sessionLink, table } from "../widgets.js";

/**
 * @typedef {{kind: string, signal: string | null, score: number | null, comment: string | null}} Feedback
 * @typedef {{name: string, score: number | null, judge: string, rubric_version: string | null, reason: string | null,
 *   value: number | null, label: string | null}} Score
 * @typedef {{trajectory_id: string, agent_id: string, status: string, user_id: string | null, session_id: string | null,
 *   ended_at: string, request: string | null, response: string | null, score: number | null, feedback: Feedback[],
 *   scores: Score[], erased: boolean, has_replay: boolean}} Outcome
 */

const HEADINGS = ["Score", "Run", "Request", "Response", "Feedback and scores"];
/** @type {[name: string, label: string, options: string[][]][]} */
const CHOICES = [
  ["order", "Order", [["", "Weakest first"], ["newest", "Newest first"]]],
  ["max_score", "Highest score", [["", "Any score"], ["0.25", "0.25 or less"], ["0.5", "0.5 or less"], ["0.75", "0.75 or less"]]],
  ["min_score", "Lowest score", [["", "From 0"], ["0.75", "0.75 or more"], ["1", "Only 1"]]],
];
const EXPORTS = [["csv", "CSV", "csv"], ["jsonl", "JSONL", "jsonl"], ["chat", "Chat JSONL", "chat.jsonl"]];
const EXCERPT = 240;

/** @type {(context: Context) => Page} */
export function outcomesPage(context) {
  const filter = () => ({
    ...filterOf(context, "max_score", "min_score", "agent_id", "user_id", "session_id", "since", "until"),
    ...context.host.time?.range(),
    order: context.param("order") || "weakest",
  });
  return listPage(context, {
    title: () => "Outcomes",
    showsPast: () => true,
    load: () => context.host.api.get("outcomes", { ...filter(), after: context.param("before"), limit: 50 }),
    tools: () => [
      searchBox(context, "q", "Search requests and responses"),
      CHOICES.map(([name, label, options]) => select(label, context.param(name), options, (value) => context.setParams({ [name]: value, before: "" }))),
      linkedFilters(context, "agent_id", "user_id", "session_id"),
      EXPORTS.map(([format, label, ending]) => exportButton(context, "outcomes", { ...filter(), format }, label, ending)),
    ],
    view: (/** @type {{outcomes: Outcome[], next_after: string | null}} */ { outcomes, next_after: before }) => [
      panel(`${plural(outcomes.length, "outcome")} shown`,
        outcomes.length
          ? table(HEADINGS, h("tbody", null, outcomes.map((one) => row(context, one))))
          : empty(context.param("order") ? "No outcome matches." : "No scored outcome matches. “Newest first” also lists the unscored.")),
      pager(context, { First: context.param("before") ? { before: "" } : null, Next: before ? { before } : null }),
    ],
  });
}

/** @type {(context: Context, outcome: Outcome) => Child} */
function row(context, outcome) {
  const { trajectory_id: id, agent_id: agent, erased } = outcome;
  const lines = [
    outcome.has_replay ? context.link(`trajectories/${id}`, {}, { title: "Replay" }, named(agent)) : h("bdi.named", { title: `The replay of ${id} is no longer kept.` }, agent),
    outcome.status !== "completed" && badge(outcome.status),
    h("span.muted.date", null, date(outcome.ended_at)),
    outcome.user_id && h("span.muted", null, named(outcome.user_id)),
    outcome.has_replay ? sessionLink(context, outcome.session_id) : named(outcome.session_id),
  ];
  return h("tr", { key: id, style: "vertical-align: top" },
    cell(mark(outcome.score)), cell(lines.map((line) => line && h("div", null, line))),
    cell(passage(outcome.request, erased)), cell(passage(outcome.response, erased)), cell(verdicts(outcome)));
}

/** @type {(score: number | null) => Child} */
const mark = (score) => score !== null && badge(score < 0.4 ? "failed" : score < 0.7 ? "waiting" : "completed", score.toFixed(2));

/** @type {(text: string | null, erased: boolean) => Child} */
function passage(text, erased) {
  if (!text) return h("span.muted", null, erased ? "Erased" : text === null ? "Not recorded" : "Empty");
  const whole = h("div", { style: "white-space: pre-wrap" }, text);
  return text.length > EXCERPT ? h("details", null, h("summary", null, shorten(text, EXCERPT / 2)), whole) : whole;
}

/** Lowest first. The rules that passed share a line. @type {(outcome: Outcome) => Child} */
function verdicts({ feedback, scores }) {
  const passed = scores.filter((one) => one.judge === "rules" && one.score === 1);
  const lines = [
    ...feedback.map(({ score, signal, kind, comment }) => ({ score, what: signal?.replaceAll("_", " ") ?? "feedback", by: kind, words: comment })),
    ...scores.filter((one) => !passed.includes(one)).map(({ score, name, label, value, judge, rubric_version: version, reason }) =>
      ({ score, what: [name, label ?? (score === null ? value : null)].filter((part) => part !== null).join(": "), by: [judge, version].filter(Boolean).join(", "), words: reason })),
  ].sort((one, other) => (one.score ?? 2) - (other.score ?? 2));
  if (!lines.length && !passed.length) return "";
  return [
    lines.map(({ score, what, by, words }) => h("div", null, mark(score), ` ${what} `, h("span.muted", null, `(${by})`), words && passage(words, false))),
    passed.length > 0 && h("div.muted", { title: passed.map((one) => one.name).join(", ") }, `${plural(passed.length, "rule")} passed`),
  ];
}
