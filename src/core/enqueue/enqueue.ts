// `enqueue` and `enqueueMany`. They check each payload and its options in JavaScript, and then send one INSERT on
// the caller's own transaction, so that the jobs commit or roll back with the caller's other writes.

import { checkHandle, type Handle } from "../../db/handle.js";
import { keepOutOfCache } from "../../db/query-cache.js";
import { JobsError } from "../../errors.js";
import { type MaybePromise, type Prepared, prepare } from "../../payloads/validate.js";
import type { Enqueued, EnqueueOptions } from "../../types/enqueue.js";
import type { Insert, Insertion, Spec } from "../hooks.js";
import type { Clauses, JobRow, NewJob } from "../types.js";
import { insert, NO_CLAUSES } from "./insert.js";
import { Linker } from "./link.js";
import { rowFromOptions } from "./options.js";

export type BulkOptions =
  EnqueueOptions | ((payload: unknown, index: number) => EnqueueOptions | undefined);

// This stays below what one string can hold in Node, and one array in Postgres.
const MAX_BULK_CHARACTERS = 128 * 2 ** 20;

export async function enqueue(
  spec: Spec,
  tx: Handle,
  payload: unknown,
  options: EnqueueOptions = {},
): Promise<Enqueued> {
  const where = `enqueue of "${spec.name}"`;
  checkHandle(where, tx);
  const row = rowFromOptions(where, spec, options);
  const [enqueued] = await insertJobs(spec, tx, [payload], () => row, { single: true });
  return enqueued as Enqueued;
}

export async function enqueueMany(
  spec: Spec,
  tx: Handle,
  payloads: readonly unknown[],
  options: BulkOptions = {},
): Promise<Enqueued[]> {
  const where = `enqueueMany of "${spec.name}"`;
  checkHandle(where, tx);
  return insertJobs(spec, tx, payloads, rowsFromOptions(where, spec, payloads, options));
}

/** Checks the options of a bulk enqueue, and gives a function from a job's index to its columns. */
export function rowsFromOptions(
  where: string,
  spec: Spec,
  payloads: readonly unknown[],
  options: BulkOptions,
): (index: number) => JobRow {
  if (!Array.isArray(payloads)) {
    throw new JobsError("INVALID_PAYLOAD", `${where}: the payloads must be an array.`);
  }
  if (typeof options === "function") {
    return (index) =>
      rowFromOptions(`${where}, job ${index}`, spec, options(payloads[index], index) ?? {});
  }
  const row = rowFromOptions(where, spec, options);
  return () => row;
}

export type Send = typeof insert;

interface InsertOptions {
  /** True if the caller gave one payload, and no list. */
  single?: boolean;
  clauses?: Clauses;
  /** Replaces the function that sends the INSERT. */
  send?: Send;
}

/** Checks every job before any SQL, so that a refusal leaves the caller's transaction usable. */
export async function insertJobs(
  spec: Spec,
  db: Handle,
  inputs: readonly unknown[],
  rowOf: (index: number) => JobRow,
  { single, clauses = NO_CLAUSES, send = insert }: InsertOptions = {},
): Promise<Enqueued[]> {
  if (inputs.length === 0) return [];
  const jobs = new NewJobs(spec, db);
  for (let index = 0; index < inputs.length; index++) {
    const prepared = jobs.prepare(inputs[index], single ? undefined : index);
    jobs.add(prepared instanceof Promise ? await prepared : prepared, rowOf(index));
  }
  const rows = await jobs.insert({ clauses }, send);
  return rows.map(({ id, duplicate = false }) => ({ id, duplicate }));
}

/** Collects the checked payloads and columns of one enqueue, and then inserts them. */
export class NewJobs {
  readonly #spec: Spec;
  readonly #db: Handle;
  readonly #linker: Linker;
  readonly #fillers: ((payload: unknown) => JobRow)[];
  readonly #jobs: NewJob[] = [];
  #characters = 0;

  constructor(spec: Spec, db: Handle) {
    this.#spec = spec;
    this.#db = db;
    keepOutOfCache(db, spec.tables);
    this.#linker = new Linker(spec, db);
    this.#fillers = spec.tables.features.flatMap((feature) => feature.payloadColumns?.(spec) ?? []);
  }

  prepare(input: unknown, index?: number): MaybePromise<Prepared> {
    const { name, payload, maxPayloadBytes } = this.#spec;
    return prepare({ name, part: "payload", index }, payload, input, maxPayloadBytes);
  }

  add(prepared: Prepared, options: JobRow): void {
    const payload = this.#spec.link || this.#fillers.length > 0 ? prepared.read() : undefined;
    const row = { ...options };
    this.#linker.fill(row, payload);
    for (const fill of this.#fillers) Object.assign(row, fill(payload));
    this.#jobs.push({ payload: prepared.json, row });

    this.#characters += prepared.json.length;
    if (this.#characters > MAX_BULK_CHARACTERS) throw tooMuch(this.#spec.name);
  }

  /** Runs the insert through every feature's `insert` hook, with `send` innermost. */
  insert(how: Pick<Insertion, "clauses" | "unsent">, send: Send): Promise<Enqueued[]> {
    const wrapped = this.#spec.tables.features.reduceRight<Insert>(
      (next, { insert }) => (insert ? (insertion) => insert(insertion, next) : next),
      (insertion) => send(insertion, this.#linker.used),
    );
    return wrapped({ spec: this.#spec, db: this.#db, jobs: this.#jobs, ...how });
  }
}

function tooMuch(name: string): JobsError {
  return new JobsError(
    "INVALID_PAYLOAD",
    `enqueueMany of "${name}": the payloads come to more than the limit of 128 MiB for one call. ` +
      "Make several calls in one transaction.",
  );
}
