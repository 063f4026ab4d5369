// What the generated workflows did, in a table that the engine knows nothing of.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";

export type Db = Pick<NodePgDatabase, "execute">;

export const RECORDS = `
  create table program_records (
    id text primary key, job_id bigint not null, step text, nth int not null, data text not null
  );
  create index on program_records (job_id, step)`;

/** One answer that a handler got. `text` has the value or the error exactly, with the order of its keys. */
export interface Outcome {
  node: number;
  label: string;
  ok: boolean;
  text: string;
}

/** What a handler knew when it made a call, which is what the call's effect may depend on. */
export interface Origin {
  /** How many restarts came before it. */
  lap: number;
  node: number;
  /** The call's name, and which try under that name it is. */
  label: string;
  /** The handler's variable, to which all its branches add their outcomes. */
  seen: Outcome[];
  /** The branches of `job.race` that the call is in. */
  within: { race: string; key: string }[];
}

export type Event =
  /**
   * One execution of a step. It is `late` if it began when the handler knew that its branch had lost.
   * `attempt` is the job's, and `ownAttempt` is what a step with retries of its own was told.
   */
  | (Origin & { kind: "step"; attempt: number; ownAttempt?: number; late: boolean })
  /** The handler threw. It had got `actedOn` outcomes when it made its last call. */
  | { kind: "threw"; lap: number; attempt: number; seen: Outcome[]; text: string; actedOn: number }
  | { kind: "parked" }
  /** A call of `queue.cancel` said that it had cancelled the job. */
  | { kind: "cancelled" }
  /** Something that may catch the steps of the record's process in flight. */
  | { kind: "cut" };

export type Stamp = { id: string; at: number; process: number };
/** `nth` counts the earlier executions of a step in its lap. */
export type Recorded<Kind = Event["kind"]> = Event & Stamp & { kind: Kind; nth: number };

/** The machine's monotonic clock is the same in all its processes. */
export function stamp(): Stamp {
  return { id: randomUUID(), at: Number(process.hrtime.bigint() / 1_000n), process: process.pid };
}

/** Gives the record's `nth`. Writing the same record twice changes nothing. */
export async function write(db: Db, job: number, record: Event & Stamp, step?: string) {
  const [{ nth }] = await rowsOf<{ nth: number }>(
    db,
    sql`
      insert into program_records
      select ${record.id}::text, ${job}::bigint, ${step ?? null}::text, count(*), ${JSON.stringify(record)}::text
      from program_records where job_id = ${job}::bigint and step = ${step ?? null}::text
      on conflict (id) do update set id = excluded.id
      returning nth`,
  );
  return nth;
}

/** The soak cuts connections, and a program must throw only where it is meant to. */
export async function throughOutages<T>(query: () => Promise<T>): Promise<T> {
  for (let tries = 1; ; tries++) {
    try {
      return await query();
    } catch (error) {
      if (tries === 1_000) throw error;
      await sleep(50);
    }
  }
}

export async function rowsOf<Row>(db: Db, query: Parameters<Db["execute"]>[0]): Promise<Row[]> {
  const result = await db.execute(query);
  return (result.rows ?? result) as Row[];
}
