// The one way that anything reaches the document. Strings become text nodes, never markup.
/** @import { Child, Props, VNode } from "./types.js" */

const SVG = "http://www.w3.org/2000/svg";
// These draw letters in reverse, so that one name passes for another. They are spelt out instead.
const OVERRIDES = /[\u202d\u202e]/g;
/** @type {WeakMap<Node, VNode>} */
const drawn = new WeakMap();

/** `tag` may carry classes, as in `span.badge`. @type {(tag: string, props?: Props | null, ...children: Child[]) => VNode} */
export function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag: name, props: all ? { ...props, class: all } : (props ?? {}), children: flatten(children) };
}

/** An absent child keeps its place as empty text, so that its neighbours keep their elements. @type {(child: Child) => (VNode | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  if (typeof child === "string") return [child.replace(OVERRIDES, (mark) => `<U+${mark.charCodeAt(0).toString(16).toUpperCase()}>`)];
  return [typeof child === "number" ? String(child) : child || ""];
}

/** Changes only what differs, which keeps focus, selection and scrolling. @type {(parent: Element, content: Child) => void} */
export function render(parent, content) {
  const wanted = flatten(content);
  const keys = new Set(wanted.map((child) => typeof child !== "string" && child.props.key));
  for (const old of [...parent.children]) {
    const key = drawn.get(old)?.props.key;
    if (key && !keys.has(key)) old.remove();
  }
  let at = parent.firstChild;
  for (const child of wanted) {
    const node = reusable(at, child) ? at : create(parent, child);
    if (!node) continue;
    if (node === at) at = at.nextSibling;
    else if (at && !drawn.get(at)?.props.key) [at] = [at.nextSibling, parent.replaceChild(node, at)];
    else parent.insertBefore(node, at);
    if (typeof child !== "string") update(/** @type {HTMLElement} */ (node), child);
    else if (node.nodeValue !== child) node.nodeValue = child;
  }
  while (at) [at] = [at.nextSibling, at.remove()];
}

/** @type {(node: Node | null, child: VNode | string) => boolean} */
function reusable(node, child) {
  if (typeof child === "string") return node instanceof Text;
  const old = node && drawn.get(node);
  return old?.tag === child.tag && old.props.key === child.props.key;
}

/** @type {(parent: Element, child: VNode | string) => ChildNode} */
function create(parent, child) {
  if (typeof child === "string") return new Text();
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/** The prop `drawn` is called with the element after each drawing. @type {(element: HTMLElement, next: VNode) => void} */
function update(element, next) {
  const old = drawn.get(element)?.props ?? {};
  drawn.set(element, next);
  render(element, next.children);
  for (const name in { ...old, ...next.props }) {
    const value = next.props[name];
    if (value === old[name] || name === "key" || name === "drawn") continue;
    if (name === "style") element.style.cssText = value ?? "";
    else if (name.startsWith("on") || name === "value" || name === "checked") Reflect.set(element, name, value ?? null);
    else if (value == null || (value === false && !name.startsWith("aria-"))) element.removeAttribute(name);
    else element.setAttribute(name, String(value));
  }
  next.props.drawn?.(element);
}
