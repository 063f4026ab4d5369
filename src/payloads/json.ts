// Converts values to and from JSON without silent damage. `JSON.stringify` turns a Map into `{}`
// and NaN into null, and jsonb rejects a NUL, which would abort the app's transaction. So every
// value is walked first, and an error gives the path to the part that cannot be stored.

import { isObject } from "../options.js";
import { quoteLongNumbers } from "./long-numbers.js";

const MAX_DEPTH = 200;

// From Node 21 on, `JSON.rawJSON` can write a number that no reader could take.
const { isRawJSON: isRawJson } = JSON as { isRawJSON?: (value: unknown) => boolean };

/** Why a value cannot be stored. It names the place, never the value. */
export class NotJson extends Error {
  readonly path: PropertyKey[] = [];
}

/** `JSON.stringify`, but it refuses whatever JSON or jsonb would damage or reject. */
export function toJson(value: unknown, maxBytes: number): string {
  return checked(value, maxBytes, true);
}

/**
 * Like `toJson`, but more lenient, for a value such as a step's whose work is already done. It is
 * stored as text and not as jsonb, so any string fits. An undefined array element becomes null.
 */
export function toJsonText(value: unknown, maxBytes: number): string {
  return checked(value, maxBytes, false);
}

function checked(value: unknown, maxBytes: number, strict: boolean): string {
  new Check(maxBytes, strict).value(value, "");
  const text = JSON.stringify(value) ?? "null";
  // A UTF-16 unit takes at most three bytes, so most values need no count.
  if (text.length * 3 > maxBytes && Buffer.byteLength(text) > maxBytes) throw tooLarge(maxBytes);
  return text;
}

/** `JSON.parse`, but it refuses a number that would lose digits. jsonb holds any number exactly. */
export function fromJson(text: string): unknown {
  const value: unknown = JSON.parse(text);
  const quoted = quoteLongNumbers(text);
  if (quoted === text) return value;
  const error = new NotJson("is a number that would lose digits in JavaScript. Store it as text");
  error.path.push(...firstDifference(value, JSON.parse(quoted)));
  throw error;
}

/**
 * Parses stored JSON for display. A number that would lose digits becomes a string with all of
 * them.
 */
export function fromJsonToShow(text: string | null): unknown {
  return text === null ? null : JSON.parse(quoteLongNumbers(text));
}

/** The path to the first place where two values of one shape differ. */
function firstDifference(one: unknown, other: unknown): PropertyKey[] {
  const search = (a: unknown, b: unknown, depth: number): PropertyKey[] | undefined => {
    if (!isObject(a) || !isObject(b)) return a === b ? undefined : [];
    if (depth >= MAX_DEPTH) return undefined;
    for (const key of keysOf(a)) {
      const path = search(a[key], b[key], depth + 1);
      if (path) return [key, ...path];
    }
    return undefined;
  };
  return search(one, other, 0) ?? [];
}

/** An object's keys, or an array's indexes as numbers. */
export function keysOf(value: object): (string | number)[] {
  return Array.isArray(value) ? [...value.keys()] : Object.keys(value);
}

/** `payload.items[2]["odd key"]` */
export function formatPath(root: string, path: readonly PropertyKey[]): string {
  const steps = path.slice(0, 12).map((key) => {
    if (typeof key === "number") return `[${key}]`;
    const text = String(key);
    return /^[a-z_$][\w$]{0,59}$/i.test(text)
      ? `.${text}`
      : `[${JSON.stringify(text.slice(0, 60))}]`;
  });
  return root + steps.join("") + (path.length > 12 ? "…" : "");
}

class TooLarge extends NotJson {}

function tooLarge(maxBytes: number): NotJson {
  return new TooLarge(
    `is over the limit of ${maxBytes} bytes of JSON. Store the data elsewhere and pass its id, ` +
      "or raise maxPayloadBytes in createQueue",
  );
}

/** Walks a value, and throws NotJson at the first part that cannot be stored. */
class Check {
  readonly #maxBytes: number;
  readonly #strict: boolean;
  readonly #ancestors: object[] = [];
  // A lower bound of the size, which ends the walk of a huge value early.
  #bytes = 0;

  constructor(maxBytes: number, strict: boolean) {
    this.#strict = strict;
    this.#maxBytes = maxBytes;
  }

  value(value: unknown, key: string | number): void {
    const json = hasToJson(value) ? callToJson(value, key) : value;
    // An undefined property is left out, and so reads back the same. An undefined array element
    // would read back as null.
    if (this.#strict && json === undefined && typeof key === "number") {
      throw new NotJson("is undefined, which JSON would turn into null");
    }
    this.#json(json);
  }

  #json(value: unknown): void {
    switch (typeof value) {
      case "string":
        this.#text(value);
        return;
      case "number":
        if (!Number.isFinite(value)) throw new NotJson("is not a finite number");
        return;
      case "boolean":
      case "undefined":
        return;
      case "object":
        if (value !== null) this.#object(value);
        return;
      default:
        throw new NotJson(`is a ${typeof value}, which JSON cannot hold`);
    }
  }

  #count(bytes: number): void {
    this.#bytes += bytes;
    if (this.#bytes > this.#maxBytes) throw tooLarge(this.#maxBytes);
  }

  #text(text: string): void {
    this.#count(text.length + 2);
    if (!this.#strict) return;
    if (text.includes("\0")) throw new NotJson("has a NUL character, which jsonb cannot hold");
    if (!text.isWellFormed()) throw new NotJson("has a lone surrogate, which jsonb cannot hold");
  }

  #object(value: object): void {
    if (this.#ancestors.includes(value)) throw new NotJson("is a cycle: it contains itself");
    if (this.#ancestors.length >= MAX_DEPTH) {
      throw new NotJson(`is nested deeper than the limit of ${MAX_DEPTH} levels`);
    }
    this.#ancestors.push(value);

    if (Array.isArray(value)) {
      for (let index = 0; index < value.length; index++) this.#member(value[index], index);
    } else if (isRawJson?.(value)) {
      fromJson(JSON.stringify(value));
    } else if (isPlain(value)) {
      for (const name of Object.keys(value)) this.#member(value[name], name);
    } else {
      const kind = value.constructor?.name || "class";
      throw new NotJson(`is a ${kind} instance, which JSON would not bring back. Pass plain data`);
    }
    this.#ancestors.pop();
  }

  #member(value: unknown, key: string | number): void {
    try {
      if (value === undefined && typeof key === "string") return;
      if (typeof key === "string") this.#text(key);
      else this.#count(1);
      this.value(value, key);
    } catch (error) {
      if (error instanceof NotJson && !(error instanceof TooLarge)) error.path.unshift(key);
      throw error;
    }
  }
}

interface HasToJson {
  toJSON(key: string): unknown;
}

// A bigint has a `toJSON` if the app has set one on `BigInt.prototype`. A Buffer's `toJSON` is
// ignored, so that the Buffer is refused: its JSON would not read back as a Buffer.
function hasToJson(value: unknown): value is HasToJson {
  if (!isObject(value) && typeof value !== "bigint") return false;
  return typeof (value as Partial<HasToJson>).toJSON === "function" && !ArrayBuffer.isView(value);
}

function callToJson(value: HasToJson, key: string | number): unknown {
  if (value instanceof Date && Number.isNaN(value.getTime())) {
    throw new NotJson("is an invalid Date");
  }
  const json = value.toJSON(String(key));
  if (typeof value === "bigint" && typeof json === "number" && String(json) !== String(value)) {
    throw new NotJson("is a bigint whose toJSON loses digits. Have it return text");
  }
  return json;
}

// This does not compare with `Object.prototype`, because test runners and `vm` contexts each have
// their own copy of that.
export function isPlain(value: object): value is Record<string, unknown> {
  const prototype: unknown = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

/** Why `toJson` or `fromJson` threw for the value named `root`. */
export function reasonOf(root: string, error: unknown): string {
  return error instanceof NotJson
    ? `${formatPath(root, error.path)} ${error.message}`
    : `${root} has a toJSON or a getter that throws`;
}
