// Works out the form in which a value is stored. The library stores a schema's input and not its
// output, because each reader applies the schema, and a transform must apply only once. But the
// input as given lacks the defaults, so a random default would differ on each attempt. It also has
// whatever the schema strips, such as a password hash.
//
// A Standard Schema does not reveal its defaults or its keys. It can only be run. So we edit a
// draft of the input, run the schema on the draft, and keep an edit only if the output stays the
// same. Where in doubt, the input stays as it was given. That costs a few more runs of the schema,
// and only for a value whose output has other keys than its input.

import type { StandardSchemaV1 } from "@standard-schema/spec";
import { isObject } from "../../options.js";
import { keysOf } from "../json.js";
import type { Runs } from "./runs.js";
import { type Container, differAt, differences, type Gap, type Path, valueAt } from "./shapes.js";
import { snapshot } from "./snapshot.js";

/**
 * Changes a copy of the input. The input is wrapped in an array, the `holder`, so that even the
 * root value has a parent and a key.
 */
export type Edit = (holder: unknown[]) => void;

/** An odd payload can have thousands of keys to try, and each run reads all of it. */
const MAX_TRIES = 100;
/**
 * A value that no schema expects. If a schema accepts it at a key and gives the same output, the
 * schema does not use that key.
 */
const NONSENSE = Symbol("nonsense");
const TRAPS = ["get", "has", "getOwnPropertyDescriptor"] as const;

export class Draft {
  readonly #schema: StandardSchemaV1;
  #json: string;
  #tries = 0;
  /** The input with the edits so far, in its holder. Paths start from here, with 0. */
  readonly input: unknown[];
  /** The output for the input as it was given, in a holder too. */
  readonly output: unknown[];
  /** A snapshot of that output. */
  readonly expected: unknown;

  constructor(schema: StandardSchemaV1, json: string, output: unknown) {
    this.#schema = schema;
    this.#json = `[${json}]`;
    this.input = JSON.parse(this.#json);
    this.output = [output];
    this.expected = snapshot(this.output);
  }

  /** A snapshot of the output for the draft with `edit` made, or undefined if the schema refuses it. */
  *run(edit?: Edit): Runs<unknown> {
    try {
      const holder = JSON.parse(this.#json);
      edit?.(holder);
      const { validate } = this.#schema["~standard"];
      let result = yield validate(holder[0]);
      if (result.issues && holder[0] === null) result = yield validate(undefined);
      return result.issues ? undefined : snapshot([result.value]);
    } catch {
      return undefined; // a transform met a value that it did not expect
    }
  }

  /** Runs the schema to see which keys it looks for in each object, whether they are there or not. */
  *watch(): Runs<{ output: unknown; keysAt(path: Path): Set<unknown> }> {
    const asked = new Map<string, Set<unknown>>();
    const watched = (value: unknown, path: Path): unknown => {
      if (!isObject(value)) return value;
      for (const key of keysOf(value)) value[key] = watched(value[key], [...path, key]);
      const keys = new Set<unknown>();
      asked.set(JSON.stringify(path), keys);
      // A Proxy also sees a test for each existing key when the schema merely lists the keys. So a
      // test counts as a read only if the key is missing.
      const trap = (name: (typeof TRAPS)[number]) => (_: object, key: PropertyKey) => {
        if (name === "get" || !(key in value)) keys.add(key);
        return Reflect[name](value, key);
      };
      return new Proxy(value, Object.fromEntries(TRAPS.map((name) => [name, trap(name)])));
    };
    const output = yield* this.run((holder) => watched(holder, []));
    return { output, keysAt: (path) => asked.get(JSON.stringify(path)) ?? new Set() };
  }

  /** Counts one try at a key, and returns false once MAX_TRIES are used up. */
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

  /**
   * Runs the schema with NONSENSE at these places. Returns a snapshot of the output, or undefined
   * if the schema refuses the nonsense or copies it to the output.
   */
  *runWithNonsense(places: Gap[]): Runs<unknown> {
    const output = yield* this.run(setAll(places, () => NONSENSE));
    return JSON.stringify(output)?.includes(NONSENSE.toString()) ? undefined : output;
  }

  /**
   * True if `output` equals the expected output. A transform may add the time or a random value, so
   * places that also differ without an edit are ignored.
   */
  *#isSame(output: unknown, mustMatch: Gap[]): Runs<boolean> {
    if (output === undefined) return false;
    if (mustMatch.some(({ path }) => differAt(path, output, this.expected))) return false;
    const changed = differences(output, this.expected);
    if (changed.length === 0) return true;
    // The run without the edit comes last. If the clock had ticked over before the run with the
    // edit, this run then shows the same difference.
    const unsteady = new Set(differences((yield* this.run()) ?? this.expected, this.expected));
    return changed.every((place) => unsteady.has(place));
  }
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

export function setAll(places: Gap[], make: () => unknown): Edit {
  return editEach(places, (parent, key) => put(parent, key, make()));
}

/** Sets a property. A plain assignment to a key named `__proto__` would set the prototype. */
export function put(parent: Container, key: PropertyKey, value: unknown): void {
  Object.defineProperties(parent, Object.getOwnPropertyDescriptors({ [key]: value }));
}
