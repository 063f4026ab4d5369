// What handlers store in their jobs' rows while they run. The notes of one name share statements: all
// that comes during one write goes into the next, which makes steps and progress several times as fast.

import { type SQL, sql } from "drizzle-orm";
import { type FenceOptions, perJob, throughFence, type Written } from "../../core/fence.js";
import type { Store } from "../../core/seams.js";
import { inHalves } from "../../db/halves.js";
import type { Handle } from "../../db/handle.js";
import { millis } from "../../db/params.js";
import type { HeldJob } from "../../worker/held-job.js";
import { BATCH_CHARACTERS } from "../../worker/prefetch.js";
import type { Host, Running } from "../../worker/seams.js";
import { ALL_STEPS } from "./spill.js";

/** Progress of fewer characters than this is sure to be written quickly. */
const BRIEF = 64_000;

export interface Note {
  job: HeldJob;
  column: "progress" | "steps" | "recent" | "waits";
  /** The progress, or a step or wait as a member of a JSON object: `"name":{…}`. */
  json: string;
  /** The id of the message that this step takes out of the job's inbox. */
  takes?: string | undefined;
}

/** Writes notes of one column. `accepted` has an entry for each note. `alone` is outside any transaction. */
export async function writeNotes(
  db: Handle,
  tables: Store,
  notes: Note[],
  options: FenceOptions & { alone?: boolean } = {},
): Promise<Written> {
  const { column } = notes[0] as Note;
  const byJob = new Map<HeldJob, Note[]>();
  for (const note of notes) byJob.get(note.job)?.push(note) ?? byJob.set(note.job, [note]);
  const jobs = [...byJob.keys()];
  const value = perJob(jobs, (job) => {
    const texts = (byJob.get(job) as Note[]).map(({ json }) => json);
    return column === "progress" ? texts.at(-1) : `{${texts.join(",")}}`;
  });
  const hasty = column === "progress" && options.alone;
  let set = setting(tables, column, hasty ? unflushed(value) : value);
  if (notes.some(({ takes }) => takes)) {
    const taken = perJob(jobs, (job) =>
      JSON.stringify(byJob.get(job)?.flatMap(({ takes }) => takes ?? [])),
    );
    set = sql`${set}, dj_inbox = ${inboxWithout(taken)}`;
  }
  const written = await throughFence(db, tables, jobs, { set }, options);
  const passed = new Set(jobs.filter((_, place) => written.accepted[place]));
  return { ...written, accepted: notes.map(({ job }) => passed.has(job)) };
}

// Progress is not worth a wait for the disk. If Postgres crashes, it goes back by a moment.
function unflushed(value: SQL): SQL {
  return sql`case when (select set_config('synchronous_commit', 'off', true)) is not null then ${value} end`;
}

function inboxWithout(ids: SQL): SQL {
  return sql`(
    select jsonb_agg(message order by n)
    from jsonb_array_elements(dj_inbox) with ordinality as kept(message, n)
    where not ${ids} ? (message ->> 'id')
  )`;
}

/** A wait's `for` becomes its `until`. One that is written twice keeps its first times. */
function opening(now: SQL, waits: SQL): SQL {
  const since = sql`floor(${millis(now)})`;
  const times = sql`jsonb_build_object('since', ${since}, 'until', ${since} + (wait.value ->> 'for')::float8)`;
  return sql`steps = coalesce(steps, '{}'), dj_waits = (
    select jsonb_object_agg(key, wait.value - 'for' || jsonb_strip_nulls(${times})) from jsonb_each(${waits}) as wait
  ) || coalesce(dj_waits, '{}')`;
}

function setting({ now }: Store, column: Note["column"], value: SQL): SQL {
  if (column === "progress") return sql`progress = ${value}`;
  if (column === "waits") return opening(now, value);
  const added = sql`(
    select jsonb_object_agg(key, step.value || jsonb_build_object('finishedAt', ${now}))
    from jsonb_each(${value}) as step
  )`;
  // `steps` may still be empty, if the step that was to fill it has failed.
  return column === "recent"
    ? sql`dj_recent_steps = coalesce(dj_recent_steps, '{}') || ${added}, steps = coalesce(steps, '{}')`
    : sql`steps = coalesce(${ALL_STEPS}, '{}') || ${added}, dj_recent_steps = null`;
}

interface Unwritten extends Note {
  resolve(accepted: boolean): void;
  reject(error: unknown): void;
}

/** Writes the notes of one name, one statement at a time. */
export class Notes {
  readonly #host: Host;
  #unwritten: Unwritten[] = [];
  #writing = false;

  constructor(host: Host) {
    this.#host = host;
  }

  /** Resolves to false if the job's row was locked, or its lease is gone. */
  write({ job, column, json, takes }: Note): Promise<boolean> {
    return new Promise((resolve, reject) => {
      this.#unwritten.push({ job, column, json, takes, resolve, reject });
      if (!this.#writing) void this.#writeAll();
    });
  }

  async #writeAll(): Promise<void> {
    const { database, tables } = this.#host;
    const store = async (part: Unwritten[]): Promise<void> => {
      const write = (db: Handle): Promise<Written> => writeNotes(db, tables, part, { alone: true });
      const brief =
        part.reduce((sum, { json }) => sum + json.length, 0) < BRIEF &&
        part[0]?.column === "progress";
      const { accepted } = await ((brief && database.prepared(write)) ||
        database.withoutWaiting(write));
      for (const [place, note] of part.entries()) note.resolve(accepted[place] === true);
    };
    this.#writing = true;
    // Before each write, the other handlers get a turn of the event loop to bring their notes.
    await new Promise(setImmediate);
    while (this.#unwritten.length > 0) {
      const batch = this.#nextBatch();
      await inHalves(batch, store, (note, error) => note.reject(error)).catch((error) => {
        for (const note of batch) note.reject(error);
      });
      await new Promise(setImmediate);
    }
    this.#writing = false;
  }

  /** The oldest note, and others of its column. */
  #nextBatch(): Unwritten[] {
    const batch: Unwritten[] = [];
    const { column } = this.#unwritten[0] as Unwritten;
    let characters = 0;
    this.#unwritten = this.#unwritten.filter((note) => {
      if (note.column !== column || characters >= BATCH_CHARACTERS) return true;
      characters += note.json.length;
      batch.push(note);
      return false;
    });
    return batch;
  }
}

/** Stores one note of a running job. If its transaction has the only connection, it goes there. */
export async function storeNote(running: Running, notes: Notes, note: Note): Promise<boolean> {
  const { blockingTx, host } = running;
  if (!blockingTx) return notes.write(note);
  return (await writeNotes(blockingTx, host.tables, [note])).accepted[0] === true;
}
