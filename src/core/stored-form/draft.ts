// What is stored is a schema's input, because each reader applies the schema, and a transform must
// apply once. But the input as given lacks the defaults, so a random one would differ on each
// attempt, and it has whatever the schema strips, such as a password hash.
//
// A Standard Schema does not tell its defaults or its keys. It can only be run. So we edit a draft
// of the input, run the schema on it, and keep an edit only if the output stays the same. Where in
// doubt, the input stays as it was given. That costs a few more runs of the schema, and only for a
// value whose output has other keys than its input.

import type { StandardSchemaV1 } from "@standard-schema/spec";
import { isObject } from "../../options.js";
import { isPlain } from "../json.js";
import type { Runs } from "./runs.js";
import { type Container, differAt, differences, type Gap, type Path, valueAt } from "./shapes.js";

/** Changes a copy of the input, which sits in an array so that it too has a parent and a key. */
export type Edit = (holder: unknown[]) => void;

/** An odd payload can have thousands of keys to try, and each run reads all of it. */
const MAX_TRIES = 100;
/** A value that no schema expects. One that takes it, to no effect, does not use that key. */
const NONSENSE = Symbol("nonsense");

export class Draft {
  readonly #schema: StandardSchemaV1;
  #json: string;
  #tries = 0;
  /** The input with the edits so far, in its holder. Paths start from here, with 0. */
  readonly input: unknown[];
  /** The output for the input as it was given, in a holder too. */
  readonly output: unknown[];
  /** The same as JSON, so that it can be compared. Undefined if it has no such form. */
  readonly expected: unknown;
  /** True if the output holds what cannot be looked into, such as a function. */
  hidesData = false;

  constructor(schema: StandardSchemaV1, json: string, output: unknown) {
    this.#schema = schema;
    this.#json = `[${json}]`;
    this.input = JSON.parse(this.#json);
    this.output = [output];
    this.expected = this.#comparable(output);
  }

  get value(): unknown {
    return this.input[0];
  }

  /** The comparable output for the draft with `edit` made, or undefined if the schema refuses it. */
  *run(edit?: Edit): Runs<unknown> {
    if (this.expected === undefined) return undefined;
    try {
      const holder = JSON.parse(this.#json);
      edit?.(holder);
      const { validate } = this.#schema["~standard"];
      let result = yield validate(holder[0]);
      if (result.issues && holder[0] === null) result = yield validate(undefined);
      return result.issues ? undefined : this.#comparable(result.value);
    } catch {
      return undefined; // a transform met a value that it did not expect
    }
  }

  /** Counts a try at one key, and says whether there may be one. */
  mayTry(): boolean {
    return ++this.#tries <= MAX_TRIES;
  }

  /** Makes the edit if the output stays the same, and says whether it did. */
  *keepIfSame(edit: Edit, mustMatch: Gap[] = []): Runs<boolean> {
    const output = yield* this.run(edit);
    if (!(yield* this.#isSame(output, mustMatch))) return false;
    edit(this.input);
    this.#json = JSON.stringify(this.input);
    return true;
  }

  /** The output with nonsense at these places, unless the schema refuses it or passes it on. */
  *runWithNonsense(places: Gap[]): Runs<unknown> {
    const output = yield* this.run(setAll(places, NONSENSE));
    return JSON.stringify(output)?.includes(NONSENSE.toString()) ? undefined : output;
  }

  /** A transform may add the time or a random value, so places that differ anyway do not count. */
  *#isSame(output: unknown, mustMatch: Gap[]): Runs<boolean> {
    if (output === undefined) return false;
    if (mustMatch.some(({ path }) => differAt(path, output, this.expected))) return false;
    const changed = differences(output, this.expected);
    if (changed.length === 0) return true;
    // Run last, so that if the clock had moved on for the edit, it has for this run too.
    const unsteady = new Set(differences((yield* this.run()) ?? this.expected, this.expected));
    return changed.every((place) => unsteady.has(place));
  }

  #comparable(output: unknown): unknown {
    const look = (value: unknown, asJson: unknown): unknown => {
      if (typeof asJson === "bigint" || typeof asJson === "symbol") return asJson.toString();
      if (value instanceof Map || value instanceof Set) return [...value];
      this.hidesData ||= mayHideData(value);
      return asJson;
    };
    function replacer(this: Container, key: string, asJson: unknown): unknown {
      return look(this[key], asJson);
    }
    try {
      return JSON.parse(JSON.stringify([output], replacer));
    } catch {
      return undefined; // a cycle
    }
  }
}

/** True for a function, and for an instance with private fields or objects that its `toJSON` may omit. */
function mayHideData(value: unknown): boolean {
  if (typeof value === "function") return true;
  if (!isObject(value) || Array.isArray(value) || isPlain(value as object)) return false;
  if (value instanceof Date || value instanceof URL) return false;
  const fields = Object.values(value);
  const holdsData = (field: unknown): boolean =>
    isObject(field) && isPlain(field) && Object.keys(field).length > 0;
  return fields.length === 0 || ("toJSON" in value && fields.some(holdsData));
}

/** Calls `change` with the object that holds each place, and its key there. */
export function editEach(
  places: Gap[],
  change: (parent: Container, key: Path[number], place: Gap) => void,
): Edit {
  return (holder) => {
    // From the inside out, so that finding a parent goes through nothing that has been changed.
    for (const place of places.toReversed()) {
      const parent = valueAt(holder, place.path.slice(0, -1));
      if (isObject(parent)) change(parent, place.path.at(-1) as Path[number], place);
    }
  };
}

export function setEach(places: Gap[]): Edit {
  return editEach(places, (parent, key, { value }) =>
    put(parent, key, isObject(value) ? structuredClone(value) : value),
  );
}

export function setAll(places: Gap[], value: unknown): Edit {
  return setEach(places.map(({ path }) => ({ path, value })));
}

/** Not an assignment, which for a key named `__proto__` would set the prototype. */
export function put(parent: Container, key: PropertyKey, value: unknown): void {
  Object.defineProperty(parent, key, {
    value,
    writable: true,
    enumerable: true,
    configurable: true,
  });
}
