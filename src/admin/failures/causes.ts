// Groups errors by their cause, so that "No user 17" and "No user 42" show as one failure. An
// operator retries a whole group, so when in doubt the errors stay apart.
//
// A word alone does not show whether it is an id or a code: 21211 may be an order or a vendor's
// error code. But among errors that are otherwise the same, an id is new nearly every time, while
// codes are few and recur. So every word separates causes, unless it is plainly a value, such as a
// URL, or its place in the message has shown many different words. Below, the different words at
// one place are called its forms.
import { createHash } from "node:crypto";
import { sleep } from "../../db/deadline.js";
import { groupBy, type Some } from "../arrays.js";
import type { Chain } from "./last-error.js";

/**
 * A place holds an id if MANY_SINGLE of its forms occur only once, or if it has MANY forms in all.
 */
const MANY_SINGLE = 30;
const MANY = 100;
/**
 * At a place that holds ids, a form still gets its own cause if it is `times` as frequent as the
 * form at this `rank` by frequency.
 */
const STANDS_OUT = { times: 3, rank: 20 };

const SURE_VALUES = [
  /\b[a-z]+:\/\/[\w.@-]+(?::\d+)?[^\s"'`<>()[\]|,;:]*/, // a URL
  /(?<![\w.+-])[\w.+-]+@[\w-]+\.[\w.-]+/, // a mail address
  /\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?/, // an IP address
  /\b[\da-f]{8}(?:-?[\da-f]{4}){3}-?[\da-f]{12,}/, // a UUID or a hash
  /\b\d{4}-\d\d-\d\d[T ]\d\d:\d\d(?::[\d.]+)?Z?/, // a time
];
const SURE_VALUE = new RegExp(SURE_VALUES.map(({ source }) => source).join("|"), "gi");
/** Scripts such as Chinese put no space between a word and a number. */
const WORD = /[\p{sc=Latin}\p{N}_*]+|[\p{L}\p{M}]+/gu;
const NUMBER = /^\d+$/;
const ERROR_STATUS = /^[45]\d\d$/;
/** The prefix of the made-up word that holds an error's name, code and status. */
const HEADING = "#";

/** Milliseconds of work between two pauses, since the dashboard shares the app's event loop. */
const AT_A_TIME = 10;
/** Shared by all calls, so that many short lists in a row pause too. */
let pausedAt = 0;

interface Counted {
  chain: Chain;
  /** How many jobs have this error. */
  jobs: number;
}

interface Worded<Item> {
  item: Item;
  words: string[];
}

/** The places that hold ids, each with the hashes of the forms there that have a cause of their own. */
type IdPlaces = Map<number, string[]>;

export interface Cause<Item> {
  /**
   * A hash of the words that the errors share, followed by the `IdPlaces`. With those, `hasCause`
   * can test a single error against the key, without the others.
   */
  key: string;
  items: Item[];
}

export async function byCause<Item extends Counted>(items: Item[]): Promise<Cause<Item>[]> {
  const worded: Worded<Item>[] = [];
  for (const item of items) {
    worded.push({ item, words: wordsOf(item.chain) });
    if (performance.now() - pausedAt < AT_A_TIME) continue;
    await sleep(0);
    pausedAt = performance.now();
  }
  return groupBy(worded, ({ words }) => words.map(shapeOf).join(" ")).flatMap((alike) =>
    split(alike, new Map(alike[0].words.map((_, place) => [place, []]))),
  );
}

export function hasCause(chain: Chain, key: string): boolean {
  const [, ...parts] = key.split("-").map((part) => part.split("."));
  const ids: IdPlaces = new Map(parts.map(([place, ...own]) => [Number(place), own]));
  return keyOf(wordsOf(chain), ids) === key;
}

function wordsOf(chain: Chain): string[] {
  const errors = chain.map(({ name, code, status, message }) => {
    // Drizzle's message is the statement, and its cause says what went wrong.
    const text = message.startsWith("Failed query:") ? "" : message.replace(SURE_VALUE, " * ");
    return [HEADING + JSON.stringify([name, code, status]), ...(text.match(WORD) ?? [])];
  });
  // An AggregateError has a member for each address that it tried.
  return errors[1] ? groupBy(errors, String).flatMap(([words]) => words) : (errors[0] ?? []);
}

/**
 * The placeholder for a word that is ignored. Numbers have their own, so a number and a word at the
 * same place never share a cause.
 */
function shapeOf(word: string): string {
  return word.startsWith(HEADING) ? word : NUMBER.test(word) ? "<number>" : "<word>";
}

/**
 * Splits errors that differ only at the `open` places. It splits them at each place that holds no
 * id, and then judges each part afresh. Among "No user ada", "No user bo", … and "Disk is full",
 * only the last place has many forms. After a split at the first two places, the users stay
 * together, and "full" turns out not to be an id.
 */
function split<Item extends Counted>(errors: Some<Worded<Item>>, open: IdPlaces): Cause<Item>[] {
  const [{ words }] = errors;
  const ids: IdPlaces = new Map();
  for (const [place, earlier] of errors.length < MANY_SINGLE ? [] : open) {
    const own = formsOfTheirOwn(errors, place);
    if (own) ids.set(place, [...earlier, ...own.map(shortHash)]);
  }
  // Messages that have no word in common have no cause in common.
  if (words.every((word, place) => ids.has(place) || word.startsWith(HEADING))) ids.clear();

  const parts = groupBy(errors, (error) => withoutIds(error.words, ids));
  if (parts.length > 1) return parts.flatMap((part) => split(part, ids));
  return [{ key: keyOf(words, ids), items: errors.map(({ item }) => item) }];
}

/**
 * Returns undefined if this place holds no ids. Otherwise it returns the forms there that recur too
 * often to be ids.
 */
function formsOfTheirOwn(errors: Worded<Counted>[], place: number): string[] | undefined {
  const jobs = new Map<string, number>();
  for (const { words, item } of errors) {
    const form = words[place] as string;
    jobs.set(form, (jobs.get(form) ?? 0) + item.jobs);
  }
  // HTTP error statuses are not counted, because many different statuses are no sign of an id.
  const counts = [...jobs].flatMap(([form, count]) => (ERROR_STATUS.test(form) ? [] : count));
  if (counts.length < MANY && counts.filter((count) => count === 1).length < MANY_SINGLE) return;
  const usual = counts.sort((a, b) => b - a)[STANDS_OUT.rank] as number;
  return [...jobs].flatMap(([form, count]) => (count >= STANDS_OUT.times * usual ? form : []));
}

function withoutIds(words: string[], ids: IdPlaces): string {
  const isId = (word: string, own?: string[]): boolean =>
    own !== undefined && (own.length === 0 || !own.includes(shortHash(word)));
  return words.map((word, place) => (isId(word, ids.get(place)) ? shapeOf(word) : word)).join(" ");
}

function keyOf(words: string[], ids: IdPlaces): string {
  const places = [...ids].map(([place, own]) => [place, ...own].join("."));
  return [hash(withoutIds(words, ids), 16), ...places].join("-");
}

function shortHash(word: string): string {
  return hash(word, 6);
}

function hash(text: string, length: number): string {
  return createHash("sha256").update(text).digest("hex").slice(0, length);
}
