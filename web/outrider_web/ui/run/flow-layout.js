// Where the flow chart's cards go: time runs down, and delegation across.
/** @import { Card } from "../types.js" */
import { entry } from "./replay.js";

export const [WIDTH, HEIGHT, TILE_HEIGHT] = [184, 88, 30];
const [GUTTER, COLUMN, SHOWN, GAP_MS, STAGGER, SPACE] = [68, 208, 3, 10_000, 34, 10];

/**
 * A card, or a tile that folds several.
 * @typedef {{card: Card, depth: number, parent?: Box, fold?: {key: string, label: string}, x: number, y: number}} Box
 */

/** @type {(cards: Card[], at: number) => string} */
const wayOf = (cards, at) => (cards[at].start < (cards[at - 1].end ?? Infinity) ? "parallel" : "sequential");

/** @type {(cards: Map<string, Card>, isOpen: (key: string) => boolean) => Box[]} */
function boxesOf(cards, isOpen) {
  /** @type {Map<string, Card[]>} */
  const below = new Map();
  for (const card of cards.values()) entry(below, card.item.parent_id ?? "", () => []).push(card);
  const reached = new Set();
  /** @type {(tops: Card[]) => number} */
  function reach(tops) {
    const found = new Set(tops);
    for (const card of found) {
      reached.add(card);
      for (const child of below.get(card.item.id) ?? []) found.add(child);
    }
    return found.size;
  }
  const tops = new Set(below.get(""));
  reach([...tops]);
  // What is left lies on a cycle of parents.
  for (const card of cards.values()) {
    if (reached.has(card)) continue;
    tops.add(card);
    reach([card]);
  }

  /** @type {Box[]} */
  const boxes = [];
  /** @type {[Card[], Box | undefined][]} */
  const families = [[[...tops], undefined]];
  for (const [family, parent] of families) {
    const depth = parent ? parent.depth + 1 : 0;
    const nested = depth > 0 && depth % (SHOWN + 1) === 0;
    const kept = nested ? 0 : SHOWN;
    const key = `fold:${parent?.card.item.id}`;
    if (family.length > kept) {
      const size = nested ? reach(family) : family.length - kept;
      const label = isOpen(key) ? `Fold ${size}` : `+${size} ${nested ? "nested" : wayOf(family, kept)}`;
      boxes.push({ card: family[kept], depth, parent, fold: { key, label }, x: 0, y: 0 });
    }
    for (const card of isOpen(key) ? family : family.slice(0, kept)) {
      const box = { card, depth, parent, x: 0, y: 0 };
      boxes.push(box);
      families.push([(below.get(card.item.id) ?? []).filter((child) => !tops.has(child)), box]);
    }
  }
  return boxes.sort((one, other) => one.card.start - other.card.start || one.depth - other.depth);
}

/** @param {Map<string, Card>} cards @param {(key: string) => boolean} isOpen */
export function layOutFlow(cards, isOpen) {
  const boxes = boxesOf(cards, isOpen);
  /** @type {{y: number, ms: number}[]} */
  const gaps = [];
  /** @type {number[]} */
  const bottoms = [];
  let [y, height, width, time] = [SPACE - STAGGER, 0, 0, boxes[0]?.card.start ?? 0];
  for (const box of boxes) {
    y = Math.max(y + STAGGER, (bottoms[box.depth] ?? 0) + SPACE);
    if (box.card.start - time > GAP_MS) {
      gaps.push({ y: height + SPACE, ms: box.card.start - time });
      y = height + SPACE + STAGGER;
    }
    [box.x, box.y, time] = [GUTTER + box.depth * COLUMN, y, box.card.start];
    bottoms[box.depth] = y + (box.fold ? TILE_HEIGHT : HEIGHT);
    [width, height] = [Math.max(width, box.x + WIDTH), Math.max(height, bottoms[box.depth])];
  }
  return { boxes, gaps, width: width + SPACE, height: height + SPACE };
}
