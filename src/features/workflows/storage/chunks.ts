// The rows of `job_chunks`. The job's worker numbers them, so a write that is sent twice adds nothing twice, and
// it sends one write at a time, so a watcher that has seen a position has seen all before it.
import { sql } from "drizzle-orm";
import { fenced, LEASE_COLUMNS, leaseIdOf } from "../../../core/fence.js";
import { executeJson } from "../../../db/execute.js";
import { textArray } from "../../../db/params.js";
import { among } from "../../../db/planner.js";
import type { HeldJob } from "../../../worker/held-job.js";
import { BATCH_CHARACTERS } from "../../../worker/prefetch.js";
import type { Running } from "../../../worker/seams.js";
import { persist } from "./persist.js";
import { shared, sharedRead } from "./shared.js";

/** The milliseconds between two writes of one name's jobs, in which the chunks for the next one gather. */
const GATHER = 10;

interface Workflow {
  readonly running: Running;
  readonly lifecycle: { readonly isOver: boolean };
  work(task: () => Promise<void>): Promise<void>;
}

interface Chunk {
  position: number;
  step: string;
  /** JSON, or nothing for the row that says that the stream starts again. */
  json: string | undefined;
}

interface ChunkWrite {
  job: HeldJob;
  chunks: Chunk[];
}

const storeChunks = shared<ChunkWrite, boolean>({
  pause: GATHER,
  async run(db, { tables }, writes) {
    const { jobs, jobChunks, now } = tables;
    const all = writes.flatMap(({ job, chunks }) => chunks.map((chunk) => ({ job, chunk })));
    const rows = all.map(({ job, chunk: { position, step } }) => ({
      lease: leaseIdOf(job),
      id: job.id,
      position,
      step,
    }));
    // What an earlier attempt has streamed goes. What came before a restart is still on its way to watchers.
    const superseded = sql`, superseded as (
      delete from ${jobChunks} where ctid = any(array(
        select old.ctid from given, lateral (
          select ctid from ${jobChunks}
          where job_id = given.id and step = given.step and position < given.position
            and position > coalesce((select (dj_options ->> 'chunksAfter')::bigint from ${jobs} where id = given.id), 0)
          offset 0
        ) as old
        where given.value is null
      ))
    )`;
    const leased = writes.map(({ job }) => job);
    const passed = await executeJson<string[]>(
      db,
      sql`
        with fenced as materialized (${fenced(tables, leased, {}, LEASE_COLUMNS)}),
        given as materialized (
          select * from rows from (
            json_to_recordset(${JSON.stringify(rows)}::text::json) as (lease text, id bigint, position bigint, step text),
            unnest(${textArray(all.map(({ chunk }) => chunk.json ?? ""))})
          ) as given(lease, id, position, step, value)
          where ${among(sql`lease`, sql`select lease from fenced`)}
        ),
        stored as (
          insert into ${jobChunks} (job_id, position, step, value, created_at)
          select id, position, step, value::json, ${now} from given
          on conflict do nothing
        ) ${all.some(({ chunk }) => chunk.json === undefined) ? superseded : undefined}
        select to_json(array(select lease from fenced))::text as json`,
    );
    const leases = new Set(passed);
    return leased.map((job) => leases.has(leaseIdOf(job)));
  },
  joining() {
    let characters = 0;
    return ({ chunks }) => {
      if (characters >= BATCH_CHARACTERS) return false;
      for (const { json } of chunks) characters += 100 + (json?.length ?? 0);
      return true;
    };
  },
});

/**
 * A job's last position so far, and whether a watcher may have chunks of this step. It may have those that
 * a restart has deleted.
 */
const readEnd = sharedRead<{ id: number; step: string }, { last: number; begun: boolean }>(
  (db, { tables }, asks) =>
    executeJson(
      db,
      sql`
      select json_agg(json_build_object(
        'last', greatest((select max(position) from ${tables.jobChunks} where job_id = asked.id), restarted_after, 0),
        'begun', restarted_after is not null or (
          select true from ${tables.jobChunks} where job_id = asked.id and step = asked.step order by position desc limit 1
        ) is true
      ) order by place)::text as json
      from rows from (json_to_recordset(${JSON.stringify(asks)}::text::json) as (id bigint, step text))
        with ordinality as asked(id, step, place),
      lateral (
        select (select (dj_options ->> 'chunksAfter')::bigint from ${tables.jobs} where id = asked.id) offset 0
      ) as job(restarted_after)`,
    ),
);

/** Stores the chunks of all of one job's streams. */
export class ChunkWriter {
  readonly #workflow: Workflow;
  #position = 0;
  #unsaved: Chunk[] = [];
  #writing: Promise<void> = Promise.resolve();

  constructor(workflow: Workflow) {
    this.#workflow = workflow;
  }

  async begin(step: string): Promise<void> {
    const { running } = this.#workflow;
    await this.flush();
    const { last, begun } = await readEnd(running, { id: running.job.id, step });
    this.#position = Math.max(this.#position, last);
    if (begun) this.add(step, undefined);
  }

  add(step: string, json: string | undefined): void {
    if (this.#unsaved.push({ position: ++this.#position, step, json }) > 1) return;
    this.#writing = this.#writing.then(() => this.#write());
    // A stream that throws, times out or loses a race waits for no write, so the job has to.
    void this.#workflow.work(() => this.#writing);
  }

  flush(): Promise<void> {
    return this.#writing;
  }

  #write(): Promise<void> {
    const { running } = this.#workflow;
    const write = { job: running.job, chunks: this.#unsaved };
    this.#unsaved = [];
    return persist(this.#workflow, "store a job's chunks", () => storeChunks(running, write));
  }
}
