import type { SQL } from "drizzle-orm";
import { checkHandle, type Handle } from "../db/handle.js";
import { JobsError } from "../errors.js";
import { limitKeyOf } from "../features/limits/keys.js";
import type { Enqueued, EnqueueOptions } from "../types/queue.js";
import { rowFromOptions } from "./enqueue-options.js";
import { type Inserted, insert, type JobRow } from "./insert.js";
import { Linker } from "./link.js";
import type { Spec } from "./spec.js";
import { prepare, type Subject } from "./validate.js";

type BulkOptions =
  EnqueueOptions | ((payload: unknown, index: number) => EnqueueOptions | undefined);

// Under what one string can hold in Node, and one array in Postgres.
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
  if (!Array.isArray(payloads)) {
    throw new JobsError("INVALID_PAYLOAD", `${where}: the payloads must be an array.`);
  }
  if (typeof options === "function") {
    return insertJobs(spec, tx, payloads, (index) =>
      rowFromOptions(`${where}, job ${index}`, spec, options(payloads[index], index) ?? {}),
    );
  }
  const row = rowFromOptions(where, spec, options);
  return insertJobs(spec, tx, payloads, () => row);
}

/** Checks every job first, so that a refusal leaves the caller's transaction usable. */
export async function insertJobs(
  spec: Spec,
  tx: Handle,
  inputs: readonly unknown[],
  rowOf: (index: number) => JobRow,
  { single, gate }: { single?: boolean; gate?: SQL } = {},
): Promise<Enqueued[]> {
  if (inputs.length === 0) return [];
  const { name, tables, telemetry } = spec;
  const linker = new Linker(spec, tx);
  const needsPayload = spec.link || spec.limits?.keyOf;
  const batch = new Batch();
  let characters = 0;

  for (let index = 0; index < inputs.length; index++) {
    const subject: Subject = { name, part: "payload", index: single ? undefined : index };
    let prepared = prepare(subject, spec.payload, inputs[index], spec.maxPayloadBytes);
    if (prepared instanceof Promise) prepared = await prepared;
    const { json } = prepared;
    const payload = needsPayload ? prepared.read() : undefined;

    const row = { ...rowOf(index) };
    linker.fill(row, payload);
    const limitKey = limitKeyOf(spec, payload);
    if (limitKey) row.limit_key = limitKey;
    batch.add(json, row);

    characters += json.length;
    if (characters > MAX_BULK_CHARACTERS) throw tooMuch(name);
  }

  const send = async (trace?: Record<string, string>): Promise<Enqueued[]> => {
    const { payloads, rows } = batch.finish(trace);
    const inserted = await insert(tx, tables, { name, payloads, rows, links: linker.links, gate });
    if (inserted.unknown?.length) {
      const ids = inserted.unknown.join(", ");
      throw new JobsError(
        "UNKNOWN_JOB",
        `enqueue of "${name}": dependsOn names a job that does not exist: ${ids}.`,
      );
    }
    return gate ? [] : batch.results(inserted);
  };
  return telemetry ? telemetry.enqueue({ name, count: inputs.length }, send) : send();
}

/** The jobs of one call, less those that repeat a `uniqueKey`, which one statement cannot take. */
class Batch {
  readonly #payloads: string[] = [];
  readonly #rows: JobRow[] = [];
  /** The `uniqueKey` of each input, and the row that each key went into. */
  readonly #keys: (string | undefined)[] = [];
  readonly #places = new Map<string, number>();

  add(payload: string, row: JobRow): void {
    const key = row.unique_key;
    this.#keys.push(key);
    const twin = key === undefined ? undefined : this.#places.get(key);
    if (twin !== undefined && !(row.debounced && this.#rows[twin]?.debounced)) return;

    const place = twin ?? this.#rows.length;
    if (key !== undefined) this.#places.set(key, place);
    this.#payloads[place] = payload;
    this.#rows[place] = row;
  }

  finish(trace: Record<string, string> | undefined): { payloads: string[]; rows: JobRow[] } {
    // One mark gets a key looked at, however many jobs join its line. A job with a `uniqueKey`
    // may turn out a duplicate, so it cannot carry the mark for others.
    const marked = new Set<string | undefined>();
    for (const row of this.#rows) {
      if (trace) row.trace_context = trace;
      if (row.to_review !== "line") continue;
      if (marked.has(row.fifo_key)) row.to_review = undefined;
      else if (row.unique_key === undefined) marked.add(row.fifo_key);
    }
    return { payloads: this.#payloads, rows: this.#rows };
  }

  results({ ids, keyed }: Inserted): Enqueued[] {
    const byKey = new Map(keyed?.map(([key, id, duplicate]) => [key, { id, duplicate }]));
    let next = 0;
    return this.#keys.map((key) => {
      if (key === undefined) return { id: ids?.[next++] as number, duplicate: false };
      const result = byKey.get(key) as Enqueued;
      byKey.set(key, { id: result.id, duplicate: true });
      return result;
    });
  }
}

function tooMuch(name: string): JobsError {
  return new JobsError(
    "INVALID_PAYLOAD",
    `enqueueMany of "${name}": the payloads come to more than the limit of 128 MiB for one call. ` +
      "Make several calls in one transaction.",
  );
}
