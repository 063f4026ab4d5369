import { checkHandle, type Handle } from "../db/handle.js";
import { JobsError } from "../errors.js";
import type { Enqueued, EnqueueOptions } from "../types/queue.js";
import { rowFromOptions } from "./enqueue-options.js";
import { insert } from "./insert.js";
import { Linker } from "./link.js";
import type { Insert, Spec } from "./seams.js";
import type { Clauses, JobRow, NewJob } from "./types.js";
import { prepare, type Subject } from "./validate.js";

export type BulkOptions =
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
  return insertJobs(spec, tx, payloads, rowsFromOptions(where, spec, payloads, options));
}

/** Gives a function for the columns of each job, by its place. */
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
  /** Takes the place of the statement. */
  send?: Send;
}

/** Checks every job before any SQL, so that a refusal leaves the caller's transaction usable. */
export async function insertJobs(
  spec: Spec,
  db: Handle,
  inputs: readonly unknown[],
  rowOf: (index: number) => JobRow,
  { single, clauses = { ctes: [], conditions: [] }, send = insert }: InsertOptions = {},
): Promise<Enqueued[]> {
  if (inputs.length === 0) return [];
  const { name, tables } = spec;
  const linker = new Linker(spec, db);
  const fillers = tables.features.flatMap((feature) => feature.payloadColumns?.(spec) ?? []);
  const jobs: NewJob[] = [];
  let characters = 0;

  for (let index = 0; index < inputs.length; index++) {
    const subject: Subject = { name, part: "payload", index: single ? undefined : index };
    let prepared = prepare(subject, spec.payload, inputs[index], spec.maxPayloadBytes);
    if (prepared instanceof Promise) prepared = await prepared;
    const payload = spec.link || fillers.length > 0 ? prepared.read() : undefined;

    const row = { ...rowOf(index) };
    linker.fill(row, payload);
    for (const fill of fillers) Object.assign(row, fill(payload));
    jobs.push({ payload: prepared.json, row });

    characters += prepared.json.length;
    if (characters > MAX_BULK_CHARACTERS) throw tooMuch(name);
  }

  // Each feature wraps those listed after it, and the last wraps the statement itself.
  const wrapped = tables.features.reduceRight<Insert>(
    (next, { insert }) => (insert ? (insertion) => insert(insertion, next) : next),
    (insertion) => send(insertion, linker.defaults),
  );
  const rows = await wrapped({ spec, db, jobs, clauses });
  return rows.map(({ id, duplicate = false }) => ({ id, duplicate }));
}

function tooMuch(name: string): JobsError {
  return new JobsError(
    "INVALID_PAYLOAD",
    `enqueueMany of "${name}": the payloads come to more than the limit of 128 MiB for one call. ` +
      "Make several calls in one transaction.",
  );
}
