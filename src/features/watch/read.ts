// The one statement that reads the status, the progress and the new chunks of all watched jobs.

import { sql } from "drizzle-orm";
import { finalError, lastRunFailed } from "../../core/settle/final-error.js";
import { executeJson } from "../../db/execute.js";
import { type Handle, isTransaction } from "../../db/handle.js";
import { millis } from "../../db/sql/params.js";
import { entriesFrom, NO_SORT } from "../../db/sql/planner.js";
import { JobsError } from "../../errors.js";
import { LAST_CHUNK_BEFORE_RESTART } from "../../schema/stored-options.js";
import type { Tables } from "../../schema/tables.js";
import { type ErrorRecord, type JobStatus, NEVER, type Parked } from "../../schema/types.js";

/** The most chunks of one job in one answer. */
export const PAGE = 1_000;

/**
 * What a watcher asks about job `id`. It already has the chunks up to position `after`, and the
 * progress with this hash.
 */
export interface Question {
  id: number;
  after: number | undefined;
  progress: string | null;
}

export interface Seen {
  name: string;
  status: JobStatus;
  /** When the job is due, in milliseconds since 1970, if that is still to come. */
  until: number | null;
  /** What the job is waiting for, if it is parked and not yet due. */
  parked: Parked | null;
  delayedBy: "failure" | "snooze" | null;
  /** `progress` and `result` are JSON text. `progress` is null if the watcher already has it. */
  progress: string | null;
  result: string | null;
  progressHash: string | null;
  error: ErrorRecord | null;
  /** The position after which the chunks since the job's last restart begin. */
  chunksAfter: number;
  /** A chunk with no JSON says that its stream has started again. */
  chunks: [position: number, step: string, json: string | null][];
}

/**
 * Answers each question, with null for a job that does not exist. It is a single statement, so an
 * answer that shows a job as finished cannot miss chunks that were written before the finish.
 */
export async function readWatched(
  db: Handle,
  tables: Tables,
  questions: Question[],
): Promise<(Seen | null)[]> {
  const { jobs, jobChunks, now } = tables;
  const isDelayed = sql`job.status = 'pending' and job.run_at > ${now}`;
  const chunksAfter = sql`coalesce(${LAST_CHUNK_BEFORE_RESTART}, 0)`;
  const next = sql`coalesce(asked.after, ${chunksAfter}) + 1`;
  const { seen, isolation } = await executeJson<{ seen: (Seen | null)[]; isolation: string }>(
    db,
    sql`
      select json_build_object('isolation', current_setting('transaction_isolation'), 'seen', json_agg((
        select json_build_object(
          'name', job.name, 'status', job.status,
          'until', case when ${isDelayed} and job.run_at < to_timestamp(${NEVER / 1_000}::float8) then ${millis(sql`job.run_at`)} end,
          'parked', case when ${isDelayed} then job.dj_parked end,
          'delayedBy', case when job.status = 'pending' and job.dj_parked is null and job.locked_at is not null then
            case when ${lastRunFailed(tables)} then 'failure' when ${isDelayed} then 'snooze' end end,
          'progressHash', hash, 'progress', case when hash is distinct from asked.progress then job.progress::text end,
          'result', job.result::text, 'error', ${finalError(tables)},
          'chunksAfter', ${chunksAfter},
          'chunks', array(
            select json_build_array(chunk.position, chunk.step, chunk.value::text) from ${jobChunks} as chunk, ${NO_SORT}
            where ${entriesFrom(sql`chunk.job_id`, sql`job.id`, sql`chunk.position`, next)}
            order by chunk.job_id, chunk.position
            limit ${PAGE}::int
          )
        )
        from ${jobs} as job, lateral (select jsonb_hash_extended(job.progress, 0)::text as hash) as hashed
        where job.id = asked.id
      ) order by place))::text as json
      from unnest((select ${`{${questions.map((_, place) => place)}}`}::text::int[])) as place,
      lateral (
        select * from jsonb_to_record((select ${JSON.stringify(questions)}::text::jsonb) -> place) as asked(id bigint, after bigint, progress text)
        limit 1
      ) as asked`,
  );
  if (isolation === "read committed" || !isTransaction(db)) return seen;
  throw new JobsError(
    "INVALID_OPTION",
    `watch: a transaction at ${isolation.toUpperCase()} would never see the job change. Pass \`db\`, or a \`tx\` at READ COMMITTED.`,
  );
}
