// Compares a schema's input with its output, to find the keys that the schema added or removed.
import { isObject } from "../../options.js";
import { isPlain, keysOf } from "../json.js";

export type Path = (string | number)[];
export type Container = Record<PropertyKey, unknown>;

/** A place where the input or the output has something that the other lacks. */
export interface Gap {
  path: Path;
  value: unknown;
}

/** The value at `key`, but not one that is inherited, such as `constructor`. */
export function own(container: unknown, key: PropertyKey): unknown {
  return isObject(container) && Object.hasOwn(container, key) ? container[key] : undefined;
}

export function valueAt(root: unknown, path: Path): unknown {
  return path.reduce(own, root);
}

/** True if the schema has added and removed nothing, though it may have transformed values. */
export function hasSameKeys(input: unknown, output: unknown): boolean {
  if (!isObject(input)) return !isMissing(input) || isMissing(output);
  if (!isObject(output) || !(Array.isArray(output) || isPlain(output))) return false;
  const keys = Object.keys(input);
  return (
    keys.length === Object.keys(output).length &&
    keys.every((key) => Object.hasOwn(output, key) && hasSameKeys(input[key], output[key]))
  );
}

function isMissing(value: unknown): boolean {
  return value === undefined || value === null;
}

/** What the output has where the input has nothing, or null. */
export function onlyInOutput(input: unknown, output: unknown, path: Path = []): Gap[] {
  if (output === undefined || output === input) return [];
  if (isMissing(input)) return [{ path, value: output }];
  if (!isObject(input) || !isObject(output)) return [];
  if (Array.isArray(input) !== Array.isArray(output)) return [];
  return keysOf(Array.isArray(input) ? input : output).flatMap((key) =>
    onlyInOutput(own(input, key), output[key], [...path, key]),
  );
}

/** The input's keys that the output lacks, and all the keys beneath them. Parents come first. */
export function onlyInInput(
  input: unknown,
  output: unknown,
  enters: (output: unknown, path: Path) => boolean = () => true,
  path: Path = [],
): Gap[] {
  if (!isObject(input) || !enters(output, path)) return [];
  return keysOf(input).flatMap((key) => {
    const gap = { path: [...path, key], value: input[key] };
    const kept = own(output, key);
    const beneath = onlyInInput(gap.value, kept, enters, gap.path);
    return kept === undefined && typeof key === "string" ? [gap, ...beneath] : beneath;
  });
}

/** The places where two snapshots differ, each as `JSON.stringify` of its path. */
export function differences(one: unknown, other: unknown, path: Path = []): string[] {
  if (one === other || Object.is(one, other)) return [];
  if (!isObject(one) || !isObject(other) || Array.isArray(one) !== Array.isArray(other)) {
    return [JSON.stringify(path)];
  }
  return [...new Set([...keysOf(one), ...keysOf(other)])].flatMap((key) =>
    differences(own(one, key), own(other, key), [...path, key]),
  );
}

export function differAt(path: Path, one: unknown, other: unknown): boolean {
  return differences(valueAt(one, path), valueAt(other, path)).length > 0;
}

/** More groups than this come from a record, whose keys are as many as a list's indexes. */
const MANY_GROUPS = 30;

/** Gaps that one key of the schema would account for, such as the `id` of each item of a list. */
export function byKey(gaps: Gap[]): Gap[][] {
  const exact = groupBy(gaps, (path) => path.map(withoutIndex));
  if (exact.length <= MANY_GROUPS) return exact;
  return groupBy(gaps, (path) => [path.length, withoutIndex(path.at(-1))]);
}

function withoutIndex(key: unknown): unknown {
  return typeof key === "number" ? 0 : key;
}

function groupBy(gaps: Gap[], nameOf: (path: Path) => unknown[]): Gap[][] {
  const groups = new Map<string, Gap[]>();
  for (const gap of gaps) {
    const name = JSON.stringify(nameOf(gap.path));
    const group = groups.get(name) ?? [];
    groups.set(name, group);
    group.push(gap);
  }
  return [...groups.values()];
}
