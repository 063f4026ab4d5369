// Groups errors by their cause. No rule can tell an id in plain letters, or a customer's name, from any
// other word. But such a word takes many forms among errors that are otherwise the same.
import { createHash } from "node:crypto";
import { TELLING, VALUE, wordsOf } from "./error-words.js";
import type { Chain } from "./last-error.js";

/** A place in a message that holds this many different words is taken to hold a value. */
const MANY = 6;

interface Worded<Item> {
  item: Item;
  words: string[];
}

export interface Cause<Item> {
  /** A hash of the words, then the places that it ignores. So a key can be tested on any one error. */
  key: string;
  items: Item[];
}

export function byCause<Item extends { chain: Chain }>(items: Item[]): Cause<Item>[] {
  const worded = items.map((item) => ({ item, words: wordsOf(item.chain) }));
  const everywhere = (words: string[]): number[] => [...words.keys()];
  return groupBy(worded, ({ words }) => without(words, everywhere(words))).flatMap((alike) =>
    split(alike, everywhere(alike[0].words)),
  );
}

export function hasCause(chain: Chain | null, key: string): boolean {
  const [, ...places] = key.split("-");
  return chain !== null && keyOf(wordsOf(chain), places.map(Number)) === key;
}

/** These errors differ only at `places`. It heeds more and more of those, until the rest hold values. */
function split<Item>(errors: Some<Worded<Item>>, places: number[]): Cause<Item>[] {
  const [{ words }] = errors;
  const values = places
    .map((place) => ({ place, forms: new Set(errors.map(({ words }) => words[place])) }))
    .filter(({ forms }) => forms.size >= (forms.has(VALUE) ? 2 : MANY))
    .sort((a, b) => b.forms.size - a.forms.size)
    .map(({ place }) => place);
  // Messages that are mostly different are different causes.
  const plainWords = words.filter((word) => !word.startsWith(TELLING)).length;
  if (values.length === places.length && 2 * values.length > plainWords) values.pop();

  if (values.length === places.length) {
    const key = keyOf(
      words,
      places.toSorted((a, b) => a - b),
    );
    return [{ key, items: errors.map(({ item }) => item) }];
  }
  return groupBy(errors, ({ words }) => without(words, values)).flatMap((part) =>
    split(part, values),
  );
}

function keyOf(words: string[], places: number[]): string {
  const hash = createHash("sha256").update(without(words, places)).digest("hex").slice(0, 16);
  return [hash, ...places].join("-");
}

function without(words: string[], places: number[]): string {
  const ignored = new Set(places);
  return words
    .map((word, at) => (ignored.has(at) && !word.startsWith(TELLING) ? "" : word))
    .join(" ");
}

type Some<Item> = [Item, ...Item[]];

export function groupBy<Item>(items: Item[], keyOf: (item: Item) => unknown): Some<Item>[] {
  const groups = new Map<unknown, Some<Item>>();
  for (const item of items) {
    const key = keyOf(item);
    groups.get(key)?.push(item) ?? groups.set(key, [item]);
  }
  return [...groups.values()];
}
