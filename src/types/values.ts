// The public types of the values that the queue stores: payloads, results and keys.

import type { StandardSchemaV1 } from "@standard-schema/spec";

/** A type as it comes back from JSON: a `Date` is a string. */
export type FromJson<T> = unknown extends T
  ? T
  : T extends { toJSON(): infer Json }
    ? Json
    : T extends string | number | boolean | null | undefined
      ? T
      : T extends bigint | symbol | ((...args: never) => unknown)
        ? never
        : T extends ReadonlyMap<unknown, unknown> | ReadonlySet<unknown>
          ? never
          : { [Key in keyof T]: FromJson<T[Key]> };

/** A payload or a result as it comes back from the database. `undefined` is stored as `null`. */
export type Stored<T> = unknown extends T ? T : T extends void ? null : FromJson<T>;

export type InputOf<Schema, Otherwise = unknown> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferInput<Schema>
  : Otherwise;

export type OutputOf<Schema, Otherwise = unknown> = Schema extends StandardSchemaV1
  ? StandardSchemaV1.InferOutput<Schema>
  : Otherwise;

/** A key or a name. A number is the same key as its text: `7` equals `"7"`. */
export type Key = string | number;
