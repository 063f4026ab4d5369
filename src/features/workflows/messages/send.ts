// Sending a message: a row in `job_messages` for each job, which commits with its sender.
// storage/parking.ts and unread.ts explain the locks.
import { type SQL, sql } from "drizzle-orm";
import { ownSpec } from "../../../core/define/registry.js";
import { NewJobs } from "../../../core/enqueue/enqueue.js";
import { insert } from "../../../core/enqueue/insert.js";
import { keyOption } from "../../../core/enqueue/keys.js";
import { rowFromOptions, storeOption } from "../../../core/enqueue/options.js";
import { notifyOfTopics } from "../../../core/notify.js";
import type { TablesAndFeatures } from "../../../core/seams.js";
import { executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { exactly } from "../../../db/sql/planner.js";
import { JobsError } from "../../../errors.js";
import { checkKeys } from "../../../options.js";
import { HOLDS_UNIQUE_KEY } from "../../../schema/indexes.js";
import type { Enqueued } from "../../../types/queue.js";
import type { Recipient } from "../../../types/waits.js";
import {
  IS_IN_ROWS,
  IS_OPEN_TO_OLD_WORKERS,
  OLD_MESSAGES,
  onSend,
  startInRows,
} from "../storage/older-formats.js";
import { fits, wake } from "../storage/parking.js";
import { MAIL } from "./unread.js";

// A job that never receives a message would otherwise collect them without end.
const MAX_MESSAGES = 1_000;
const MAX_BYTES = 4 * 2 ** 20;
/** How often `sendOrEnqueue` finds a holder of the key that it then cannot reach, before it gives up. */
const MAX_TRIES = 20;

export const UNFINISHED: SQL = sql`status || '' in ('pending', 'processing', 'waiting')`;

export interface Outgoing {
  /** The call, for errors. */
  where: string;
  name: string;
  json: string;
  mustBeRead?: boolean;
}

/** A statement that gives the message to each job whose `id` this FROM clause has. */
function delivering({ jobMessages, now }: TablesAndFeatures, message: Outgoing, jobs: SQL): SQL {
  const { name, json, mustBeRead = false } = message;
  return sql`
    insert into ${jobMessages} (job_id, name, data, bytes, sent_at, must_be_read)
    select id::bigint, ${name}::text, (select ${json}::text::jsonb), ${Buffer.byteLength(json)}::int, ${now}, ${mustBeRead}::boolean
    from ${jobs}`;
}

/**
 * Gives the number of jobs that it reached, and the id of one. It locks the rows that it has to change in the
 * order of their ids, so that two sends cannot deadlock.
 */
export async function send(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
  message: Outgoing,
): Promise<{ count: number; id: number | null }> {
  const { jobs, jobMessages } = tables;
  const { where, name, json, mustBeRead } = message;
  const isAwaited = sql`((dj_parked -> 'messages' ? ${name}::text
    and ${fits(sql`(select data from given)`, sql`(dj_parked -> 'matches' -> ${name}::text)`)}) is true)`;
  const mail = mustBeRead ? sql`'collects'` : sql`coalesce(${MAIL}, 'sent')`;
  const changes = sql`(${isAwaited} or not ${IS_IN_ROWS} or ${MAIL} is distinct from ${mail})`;
  const locking = (which: SQL, lock: SQL): SQL => sql`
    select id, name, dj_inbox, ${changes} as changes, ${isAwaited} as wakes, ${IS_OPEN_TO_OLD_WORKERS} as old
    from ${jobs}
    where id = any(array(select id from matched where ${which})) and ${UNFINISHED}
    order by id + 0
    for ${lock}`;
  const { full, ...reached } = await executeJson<{
    count: number;
    id: number | null;
    full: number | null;
  }>(
    db,
    sql`
      with given as materialized (select ${json}::text::jsonb as data),
      matched as materialized (
        select id, ${changes} as changes from ${jobs}
        where (${condition}) and status in ('pending', 'processing', 'waiting')
      ),
      to_change as materialized (${locking(sql`changes`, sql`no key update`)}),
      to_share as materialized (${locking(sql`not changes`, sql`key share`)}),
      locked as materialized (select * from to_change union all select * from to_share),
      is_full as materialized (
        select id from locked as job
        where (
          select count(*) >= ${MAX_MESSAGES}::int or sum(bytes) >= ${MAX_BYTES}::int from (
            select bytes from ${jobMessages} where ${exactly(sql`job_id`, sql`job.id`)} and child_id is null
            union all select bytes from (${OLD_MESSAGES}) as old
          ) as unread
        )
      ),
      changed as (
        update ${jobs} as job
        set ${wake(tables, isAwaited)}, ${onSend(tables, name, json, sql`jsonb_build_object('mail', ${mail})`)}
        where job.id = any(array(select id from locked where changes)) and ${UNFINISHED}
          and not exists (select from is_full)
        returning id, ${IS_OPEN_TO_OLD_WORKERS} as old
      ),
      reached as materialized (
        select id, old from changed union all select id, old from locked where not changes and not exists (select from is_full)
      ),
      sent as (${delivering(tables, message, sql`reached where not old`)})
      select json_build_object(
        'count', (select count(*) from reached), 'id', (select min(id) from reached), 'full', (select min(id) from is_full)
      )::text as json, ${notifyOfTopics(tables, sql`select distinct name from locked where wakes`)}`,
  );
  if (full === null) return reached;
  throw new JobsError(
    "INBOX_FULL",
    `${where}: job ${full} has ${MAX_MESSAGES} messages or 4 MiB that it has not received, so no job got this one. ` +
      "If that job is not meant to get it, narrow the condition, as by the job's name.",
  );
}

/** A new job gets its message in the statement that adds it, so this is atomic outside a transaction too. */
export async function sendOrEnqueue(
  db: Handle,
  tables: TablesAndFeatures,
  to: Recipient<unknown>,
  message: Outgoing,
): Promise<Enqueued> {
  const { where } = message;
  // With these, the key's holder may be a job that has finished, or the running job may hold no key.
  const known = (options: string[]): string[] =>
    options.filter((name) => !/^(debounce|maxWait|throttle)$/.test(name));
  const spec = ownSpec(`${where}: job`, tables, to?.job);
  checkKeys(where, to, ["job", "payload", ...known(spec.enqueueOptions)]);
  const { job: _, payload, ...options } = to;
  const key = keyOption(`${where}: uniqueKey`, options.uniqueKey);
  const row = rowFromOptions(where, spec, options);
  storeOption(row, { mail: "collects" });
  startInRows(row);
  const prepared = await new NewJobs(spec, db).prepare(payload);

  const holder = sql`${HOLDS_UNIQUE_KEY} and name = ${spec.name}::text and unique_key = ${key}::text`;
  const isNew = sql`inserted where (to_jsonb(inserted) ->> 'duplicate') is distinct from 'true'`;
  const clauses = {
    ctes: [],
    conditions: [],
    after: [sql`dj_sent as (${delivering(tables, message, isNew)})`],
  };
  for (let tries = 1; tries <= MAX_TRIES; tries++) {
    const { id } = await send(db, tables, holder, message);
    if (id !== null) return { id, duplicate: true };
    const jobs = new NewJobs(spec, db);
    jobs.add(prepared, row);
    const [added] = await jobs.insert({ clauses }, insert);
    if (added && !added.duplicate) return { id: added.id, duplicate: false };
  }
  throw new JobsError(
    "INVALID_OPTION",
    `${where}: the uniqueKey is held by a job that cannot get a message, such as a finished one that still throttles.`,
  );
}
