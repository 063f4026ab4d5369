// Groups errors by their cause. No rule can tell an id in plain letters, or a customer's name, from any
// other word. But such a word takes many forms among errors that are otherwise the same.
import { createHash } from "node:crypto";
import { sleep } from "../db/deadline.js";
import { groupBy, type Some } from "./arrays.js";
import { HEADING, type KnownMessages, TELLING, VALUE, wordsOf } from "./error-words.js";
import type { Chain } from "./last-error.js";

/** A place in a message holds a value if it has so many different words, or so many that look like codes. */
const MANY = 6;
const MANY_CODES = 40;
/** Milliseconds of work between two pauses, since the dashboard shares the app's event loop. */
const AT_A_TIME = 10;
/** Shared by all calls, so that many short lists in a row pause too. */
let pausedAt = 0;

interface Worded<Item> {
  item: Item;
  words: string[];
}

export interface Cause<Item> {
  /** A hash of the words, then the places that it ignores. So a key can be tested on any one error. */
  key: string;
  items: Item[];
}

export async function byCause<Item extends { chain: Chain }>(
  items: Item[],
): Promise<Cause<Item>[]> {
  const worded: Worded<Item>[] = [];
  const known: KnownMessages = new Map();
  for (const item of items) {
    worded.push({ item, words: wordsOf(item.chain, known) });
    if (performance.now() - pausedAt < AT_A_TIME) continue;
    await sleep(0);
    pausedAt = performance.now();
  }
  const everywhere = (words: string[]): number[] => [...words.keys()];
  return groupBy(worded, ({ words }) => without(words, everywhere(words))).flatMap((alike) =>
    split(alike, everywhere(alike[0].words)),
  );
}

export function hasCause(chain: Chain | null, key: string): boolean {
  const [, ...places] = key.split("-");
  return chain !== null && keyOf(wordsOf(chain), places.map(Number)) === key;
}

/**
 * These errors differ only at `places`. It splits them at each place that holds no value, and looks at
 * each part again. Among "No user ada", "No user bo", … and "Disk is full", only the last place has many
 * forms. Split at the first two, the users stay together, and "full" turns out to be no value.
 */
function split<Item>(errors: Some<Worded<Item>>, places: number[]): Cause<Item>[] {
  const [{ words }] = errors;
  const values = places
    .map((place) => ({ place, forms: [...new Set(errors.map(({ words }) => words[place] ?? ""))] }))
    .filter(({ forms }) => areValues(forms))
    .sort((a, b) => b.forms.length - a.forms.length)
    .map(({ place }) => place);
  // Many unrelated messages of one length vary everywhere. So if most places do, the least varied is heeded.
  const plainWords = words.filter((word) => !word.startsWith(HEADING)).length;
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

function areValues(forms: string[]): boolean {
  const codes = forms.filter((form) => form.startsWith(TELLING)).length;
  if (codes >= MANY_CODES || forms.length - codes >= MANY) return true;
  // Where some errors have a sure value, the others most likely have one too.
  return forms.includes(VALUE) && forms.length >= (codes > 0 ? MANY : 2);
}

function keyOf(words: string[], places: number[]): string {
  const hash = createHash("sha256").update(without(words, places)).digest("hex").slice(0, 16);
  return [hash, ...places].join("-");
}

function without(words: string[], places: number[]): string {
  const ignored = new Set(places);
  return words
    .map((word, at) => (ignored.has(at) && !word.startsWith(HEADING) ? "" : word))
    .join(" ");
}
