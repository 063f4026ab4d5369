// Writes into a draft of the input the defaults that the schema filled in, so that a random or
// time-based default has the same value on every attempt. draft.ts explains the method.

import { isObject } from "../../options.js";
import { isPlain, NotJson, toJson } from "../json.js";
import { type Draft, type Edit, editEach, put, setAll } from "./draft.js";
import type { Runs } from "./runs.js";
import { byKey, differAt, type Gap, onlyInOutput, valueAt } from "./shapes.js";
import { isData } from "./snapshot.js";

/** A Date within this many milliseconds of now is taken to have been made by the schema. */
const JUST_NOW = 5_000;

/**
 * Stores the keys that only the output has, if they are defaults and not the work of a transform.
 */
export function* addDefaults(draft: Draft): Runs<void> {
  yield* fill(draft, onlyInOutput(draft.input, draft.output));
}

function* fill(draft: Draft, added: Gap[]): Runs<void> {
  const defaults: Gap[][] = [];
  const derived: Gap[][] = [];
  for (const group of byKey(added)) {
    if (!draft.mayTry()) break;
    const isIgnored = (yield* draft.runWithNonsense(group)) !== undefined;
    (isIgnored ? derived : defaults).push(group);
  }

  const all = defaults.flat();
  if (all.length > 0 && !(yield* draft.keepIfSame(setEach(all), all))) {
    for (const group of defaults) {
      // A strict object refuses even `undefined` for a key that it does not have.
      if ((yield* draft.run(setAll(group, () => undefined))) === undefined) derived.push(group);
      else yield* fillKey(draft, group);
    }
  }
  yield* fillRenamed(draft, derived);
}

/**
 * Tries to store one key's default by itself, after storing all the defaults together has failed.
 */
function* fillKey(draft: Draft, group: Gap[]): Runs<void> {
  if (yield* draft.keepIfSame(setEach(group), group)) return;

  // An object may hold both defaults that can be stored and transformed values that cannot.
  const areObjects = group.every(({ value }) => isObject(value) && isPlain(value));
  if (areObjects && (yield* draft.keepIfSame(setAll(group, () => ({}))))) {
    return yield* fill(
      draft,
      group.flatMap(({ path, value }) => onlyInOutput({}, value, path)),
    );
  }

  // A schema that takes null and refuses the value has a transform there, and no default.
  const wasNull = group.every(({ path }) => valueAt(draft.input, path) === null);
  if (wasNull && (yield* draft.run(setEach(group))) === undefined) return;

  // The items of a list may follow several schemas, and only some of them generate the key.
  const again = yield* draft.run();
  const unsteady = group.filter(({ path }) => differAt(path, again, draft.expected));
  if (unsteady.length > 0 && (yield* draft.keepIfSame(setEach(unsteady), unsteady))) return;
  yield* refuseIfGenerated(draft, (unsteady[0] ?? group[0]) as Gap);
}

/**
 * Throws if a default that could not be stored is made anew on each run, because every reader would
 * then get a different value. A constant default needs no storing.
 */
function* refuseIfGenerated(draft: Draft, { path }: Gap): Runs<void> {
  const first = valueAt(draft.output, path);
  const isNow = first instanceof Date && Math.abs(first.getTime() - Date.now()) < JUST_NOW;
  // Three runs are compared. With two, a default such as today's date would be refused whenever the
  // clock happened to tick over between them.
  const [second, third] = [yield* draft.run(), yield* draft.run()];
  if (!isNow && !(differAt(path, draft.expected, second) && differAt(path, second, third))) return;

  const error = new NotJson(
    "has a default that is made anew each time, and that cannot be stored, because it is " +
      "not plain data, or the schema would change or refuse it when it is read. Pass a value, or use a schema that takes its " +
      "own output as JSON, such as z.coerce.date() for a Date",
  );
  error.path.push(...path.slice(1));
  throw error;
}

/**
 * Stores defaults that a transform has renamed. The original key is among those that the schema
 * looked for and did not find. Such a key is tried if its name resembles the output's key, or if
 * the value differs from run to run.
 */
function* fillRenamed(draft: Draft, groups: Gap[][]): Runs<void> {
  if (groups.length === 0) return;
  const { keysAt, output } = yield* draft.watch();
  for (const group of groups) {
    const { path } = group[0] as Gap;
    const parent = path.slice(0, -1);
    const isUnsteady = differAt(path, output, draft.expected);
    for (const key of keysAt(parent)) {
      if (typeof key !== "string" || key in Object(valueAt(draft.input, parent))) continue;
      if (!(isUnsteady || letters(key) === letters(path.at(-1))) || !draft.mayTry()) continue;
      const renamed = group.map(({ path, value }) => ({ path: path.with(-1, key), value }));
      if (yield* draft.keepIfSame(setEach(renamed), group)) break;
    }
  }
}

/** A key without its case and separators, so that `request_id` equals `requestId`. */
function letters(key: unknown): string {
  return String(key).toLowerCase().replace(/[_-]/g, "");
}

/**
 * An edit that writes each place's value. It throws for a value with a custom `toJSON`, such as a
 * wrapper that redacts.
 */
function setEach(places: Gap[]): Edit {
  return editEach(places, (parent, key, { value }) => {
    if (!isData(value)) throw new NotJson("is not plain data");
    put(parent, key, JSON.parse(toJson(value, Number.POSITIVE_INFINITY)));
  });
}
