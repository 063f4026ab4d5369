// Finds out what has to be known of the due jobs in order to batch them. Most of that comes with the
// statement that lists them. A job's `by` key, or the size of a compressed payload, takes reading the
// payload, so the answer is remembered for as long as the job stays in that list.
import { type SQL, sql } from "drizzle-orm";
import type { Spec } from "../../core/hooks.js";
import { SUSPECT_AFTER } from "../../core/recover.js";
import type { Position } from "../../core/types.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf } from "../../db/sql/params.js";
import { parse } from "../../payloads/validate.js";
import { type Batching, type Candidate, MAX_BATCH_BYTES } from "./grouping.js";

/** Neither of Postgres's methods compresses by more than this. */
const BEST_COMPRESSION = 255;

export interface Seen extends Position {
  /** The largest batch that the job may run in, if there is a limit. */
  limit: number | null;
  /** The payload's stored size in bytes. It is negative if the payload is compressed. */
  stored: number;
}

/** The columns of `Seen`. A suspected poison job runs alone. */
export const SEEN: SQL = sql`
  case when job.lost_workers >= ${SUSPECT_AFTER}::int then 1 else job.dj_batch_limit end as "limit",
  pg_column_size(job.payload) * case when pg_column_compression(job.payload) is null then 1 else -1 end as stored`;

type Read = Pick<Candidate, "key" | "bytes"> & Pick<Position, "at">;

export class Candidates {
  readonly #spec: Spec;
  readonly #keyOf: Batching["keyOf"];
  /** What has been read of the jobs in the last list, by id. */
  #read = new Map<number, Read>();

  constructor(spec: Spec, { keyOf }: Batching) {
    this.#spec = spec;
    this.#keyOf = keyOf;
  }

  /** Describes these jobs in their order. It stops early if it has had to read many megabytes of payloads. */
  async of(db: Handle, jobs: Seen[], now: number): Promise<Candidate[]> {
    const earlier = this.#read;
    const unread: Seen[] = [];
    this.#read = new Map();
    for (const job of jobs) {
      if (!this.#keyOf && job.stored >= 0) continue;
      // A debounce gives a job a new payload, and a new due time with it.
      const read = earlier.get(job.id);
      if (read?.at === job.at) this.#read.set(job.id, read);
      else unread.push(job);
    }
    for (let bytes = 0; unread.length > 0 && bytes < 2 * MAX_BATCH_BYTES; ) {
      bytes += await this.#readPayloads(db, unread.splice(0, this.#fewEnough(unread)));
    }

    const end = unread[0] ? jobs.indexOf(unread[0]) : jobs.length;
    return jobs.slice(0, end).map(({ id, at, limit, stored }) => {
      const read = this.#read.get(id);
      // With `by`, a job that could not be read has been deleted, and is left alone in its batch.
      const key = read ? read.key : this.#keyOf ? undefined : "";
      return {
        id,
        key,
        limit,
        bytes: read?.bytes ?? Math.abs(stored),
        waited: 1_000 * (now - Number(at)),
      };
    });
  }

  /** How many of these payloads one statement may read, assuming that each is as large as it can be. */
  #fewEnough(jobs: Seen[]): number {
    let bytes = 0;
    const last = jobs.findIndex(({ stored }) => {
      bytes +=
        stored >= 0 ? stored : Math.min(-stored * BEST_COMPRESSION, this.#spec.maxPayloadBytes);
      return bytes > 4 * MAX_BATCH_BYTES;
    });
    return last < 0 ? jobs.length : last + 1;
  }

  /** Reads and remembers these jobs, and gives the total size of their payloads. */
  async #readPayloads(db: Handle, jobs: Seen[]): Promise<number> {
    const timeOf = new Map(jobs.map(({ id, at }) => [id, at]));
    let total = 0;
    for (const row of await readPayloads(
      db,
      this.#spec,
      [...timeOf.keys()],
      Boolean(this.#keyOf),
    )) {
      const { id, payload } = row;
      const bytes = row.bytes ?? Buffer.byteLength(payload as string);
      // A job whose payload gives no key runs alone, and fails there with the cause.
      const key = payload === undefined ? "" : await this.#keyIn(payload).catch(() => undefined);
      this.#read.set(id, { key, bytes, at: timeOf.get(id) as number });
      total += bytes;
    }
    return total;
  }

  async #keyIn(json: string): Promise<string | undefined> {
    const { name, payload } = this.#spec;
    return this.#keyOf?.(await parse({ name, part: "payload" }, payload, json));
  }
}

/** Reads each job's payload if `whole` is true, and otherwise only the payload's size. */
export function readPayloads(
  db: Handle,
  { tables }: Spec,
  ids: number[],
  whole: boolean,
): Promise<{ id: number; payload?: string; bytes?: number }[]> {
  return execute(
    db,
    sql`
      select id::float8, ${whole ? sql`payload::text` : sql`octet_length(payload::text) as bytes`}
      from ${tables.jobs} where id = ${anyOf(ids)}`,
  );
}
