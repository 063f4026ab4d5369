// The rows of `job_chunks`, which hold what `job.stream` has produced so far. The job's worker numbers the chunks,
// so a write that is sent twice adds nothing twice. It sends one write at a time, so a watcher that has seen one
// position has seen all the earlier ones.
import { sql } from "drizzle-orm";
import { fenced, LEASE_COLUMNS, leaseIdOf } from "../../../core/settle/fence.js";
import { executeJson } from "../../../db/execute.js";
import { array, textArray } from "../../../db/sql/params.js";
import { among, atAddresses, exactly, seemingCheap } from "../../../db/sql/planner.js";
import { LAST_CHUNK_BEFORE_RESTART } from "../../../schema/stored-options.js";
import { BATCH_CHARACTERS } from "../../../worker/claiming/prefetch.js";
import type { HeldJob } from "../../../worker/held-job.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { shared, sharedRead } from "./batching.js";
import { persist } from "./persist.js";

/** The milliseconds between two writes of one name's jobs, in which the chunks for the next one gather. */
const GATHER = 10;

interface Workflow {
  readonly running: WorkflowRun;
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
    // When a stream starts again, its earlier attempt's chunks are deleted. Those from before a restart stay, since
    // watchers may still be reading them.
    const superseded = sql`, superseded as (
      delete from ${jobChunks} where ${atAddresses(sql`
        select old.ctid from given, lateral (
          select ctid from ${jobChunks}
          where job_id = given.id and step = given.step and position < given.position
            and position > coalesce((select ${LAST_CHUNK_BEFORE_RESTART} from ${jobs} where id = given.id), 0)
          offset 0
        ) as old
        where given.value is null`)}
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

/** What earlier runs of a job have streamed. */
interface Streamed {
  /** The job's last position so far, and its last from before its latest restart. */
  last: number | null;
  beforeRestart: number | null;
  steps: string[] | null;
}

const readStreamed = sharedRead<number, Streamed>((db, { tables }, ids) => {
  const streamed = sql`(
    select json_build_object(
      'last', max(position), 'steps', json_agg(step),
      'beforeRestart', (select ${LAST_CHUNK_BEFORE_RESTART} from ${tables.jobs} where id = asked.id)
    )
    from (
      select step, max(position) as position from ${tables.jobChunks}
      where ${exactly(sql`job_id`, sql`asked.id`)} group by step
    ) as stream
  )`;
  return executeJson(
    db,
    sql`
      select json_agg((${seemingCheap(streamed, sql`json`, sql`streamed`)}) order by place)::text as json
      from unnest(${array("bigint", ids)}::bigint[]) with ordinality as asked(id, place)`,
  );
});

/** Stores the chunks of all the streams in one run of a job. */
export class ChunkWriter {
  readonly #workflow: Workflow;
  #position = 0;
  #earlier: Promise<Streamed> | undefined;
  readonly #begun = new Set<string>();
  #unsaved: Chunk[] = [];
  #writing: Promise<void> = Promise.resolve();

  constructor(workflow: Workflow) {
    this.#workflow = workflow;
  }

  async begin(step: string): Promise<void> {
    const { running } = this.#workflow;
    this.#earlier ??= readStreamed(running, running.job.id);
    const { last, beforeRestart, steps } = await this.#earlier;
    this.#position = Math.max(this.#position, last ?? 0, beforeRestart ?? 0);
    // Earlier chunks are written first, because a write cannot delete the chunks that it adds itself.
    await this.flush();
    // After a restart, watchers are always told to reset, since they may have chunks that the restart has deleted.
    if (beforeRestart !== null || steps?.includes(step) || this.#begun.has(step))
      this.add(step, undefined);
    this.#begun.add(step);
  }

  add(step: string, json: string | undefined): void {
    if (this.#unsaved.push({ position: ++this.#position, step, json }) > 1) return;
    this.#writing = this.#writing.then(() => this.#write());
    // A stream that throws, times out or loses a race does not wait for its last write, so the job has to.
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
