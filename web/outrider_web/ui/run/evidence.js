// What went into a step and what came out. Nothing that came out is shown before the step has ended.
/** @import { Child, Chunk, Content, Message, Progress, Recording, Scene } from "../types.js" */
import { h } from "../dom.js";
import { asText, count, dollars, plural } from "../format.js";
import { badge, fact } from "../widgets.js";

const TOKENS = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;
const MOST_COLOURED = 20_000;
/** @type {Record<string, string[]>} */
const LABELS = { tool: ["Arguments", "Result"], node: ["State before", "Delta"], wait: ["Hand-over material", "Reply"], thought: ["Input", "Thought"] };

/** JSON is indented and coloured. @type {(given: unknown) => Child} */
export function value(given) {
  if (typeof given === "string") {
    try {
      if (/^[[{]/.test(given) && !/\d{16}/.test(given)) return value(JSON.parse(given));
    } catch {
      // It only began like JSON.
    }
    return h("div.prose", null, given);
  }
  const text = JSON.stringify(given, null, 2);
  const colour = (/** @type {string} */ token) => h(token.endsWith(":") ? "span.name" : token[0] === '"' ? "span.string" : "span.literal", null, token);
  return h("pre", { tabindex: 0 }, text.length > MOST_COLOURED ? text : text.split(TOKENS).map((token, at) => (at % 2 ? colour(token) : token)));
}

/** @type {(title: string, ...children: Child[]) => Child} */
const part = (title, ...children) => h("div.part", { "data-part": title }, h("h3", null, title), children);

/** @type {(scene: Scene, progress: Progress) => Child} */
export function evidence(scene, progress) {
  const { item, end } = progress;
  const content = scene.recording.content.get(item.id) ?? {};
  const [input, output] = LABELS[item.kind] ?? ["Input", "Output"];
  return h("div.evidence", null,
    end && item.error && h("p.notice", { "data-tone": "failed" }, item.error),
    item.kind === "model" && modelCall(scene, progress, content),
    content.query != null && part("Query", value(content.query)),
    content.input != null && part(input, value(content.input)),
    end && content.documents && part(plural(content.documents.length, "chunk"), content.documents.map(chunk)),
    end && content.output != null && part(output, value(content.output)),
    end && content.timed_out && h("p.muted", null, "Nobody answered in time."),
    end && content.next_node && h("p.muted", null, `Next node: ${asText(content.next_node)}`),
    h("small", null, h("code", null, `${item.path ?? ""} · span ${item.id} · ${item.service}`)));
}

/** @type {(chunk: Chunk) => Child} */
const chunk = ({ id, score, source, content, cited }) =>
  h("div.chunk", null,
    h("div.bar", null,
      h("strong", null, asText(id)), h("small.grow", null, asText(source)), cited === true && badge("completed", "cited"),
      typeof score === "number" && h("meter", { "aria-label": "Score", value: score }),
      h("code", null, asText(typeof score === "number" ? Number(score.toPrecision(4)) : score))),
    h("div.prose", null, asText(content)));

/** @type {(message: Message, op?: string, words?: [string, string][]) => Child} */
const message = ({ role, parts }, op, words) =>
  h("div.message", { "data-op": op },
    h("small.kind", null, op ? `${op} · ${role}` : role),
    words
      ? h("div.prose", null, words.map(([change, text]) => (change === "kept" ? text : h(change === "added" ? "ins" : "del", null, text))))
      : parts.map(({ kind, name, text }) => [kind !== "text" && h("div", null, badge("unknown", kind.replace("_", " ")), h("code", null, ` ${name ?? ""}`)), text && value(text)]));

/** @type {(scene: Scene, progress: Progress, content: Content) => Child} */
function modelCall(scene, { item, end }, { previous_id, prompt = [], answer = [] }) {
  const before = scene.recording.steps.get(previous_id ?? "")?.input_tokens;
  const growth = before != null && item.input_tokens != null && item.input_tokens - before;
  const whole = scene.isOpen(`prompt:${item.id}`);
  return [
    end && h("dl.facts", null,
      fact("Tokens in", [count(item.input_tokens), growth !== false && h("small", null, ` (${growth < 0 ? "" : "+"}${count(growth)})`)]),
      fact("Tokens out", count(item.output_tokens)),
      !!item.cache_read_tokens && fact("From cache", count(item.cache_read_tokens)),
      !!item.reasoning_tokens && fact("Reasoning", count(item.reasoning_tokens)),
      fact("Cost", dollars(item.cost_usd))),
    prompt.length > 0 && part(previous_id && !whole ? "Prompt delta" : "Prompt",
      whole
        ? wholePrompt(scene.recording, item.id).map((one) => message(one))
        : prompt.map((change) => (change.op === "kept"
          ? h("p.kept", null, `${plural(change.count, "message")} as in this agent's previous call`)
          : message(change.message, previous_id ? change.op : undefined, change.words))),
      previous_id && h("button.button", { onclick: () => scene.toggle(`prompt:${item.id}`) }, whole ? "Show the delta" : "Show the whole prompt")),
    end && answer.length > 0 && part("Answer", answer.map((one) => message(one))),
  ];
}

/** Applies the deltas of the agent's calls up to this one. @type {(recording: Recording, id: string) => Message[]} */
function wholePrompt({ content }, id) {
  const chain = new Set([id]);
  for (const call of chain) chain.add(content.get(call)?.previous_id ?? call);
  return [...chain].reduceRight(
    (/** @type {Message[]} */ before, call) => (content.get(call)?.prompt ?? []).flatMap((change) =>
      change.op === "kept" ? before.slice(change.start, change.start + change.count) : change.op === "removed" ? [] : [change.message]),
    []);
}
