// Sending a message adds a row to `job_messages` for each job, which commits with the sender's transaction. A
// sender updates the job's own row only if it has to, so that many senders neither wait for each other nor keep the
// job from running. storage/parking.ts and unread.ts explain why no message is missed.
import { type SQL, type SQLWrapper, sql } from "drizzle-orm";
import { ownSpec } from "../../../core/define/registry.js";
import { NewJobs } from "../../../core/enqueue/enqueue.js";
import { insert } from "../../../core/enqueue/insert.js";
import { keyOption } from "../../../core/enqueue/keys.js";
import { rowFromOptions, storeOption } from "../../../core/enqueue/options.js";
import type { TablesAndFeatures } from "../../../core/hooks.js";
import { notifyOfTopics, notifyShared } from "../../../core/notify.js";
import { execute, executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { builtOnce, decided, type Given, mapped } from "../../../db/sql/built-once.js";
import { exactly } from "../../../db/sql/planner.js";
import { JobsError } from "../../../errors.js";
import { checkKeys } from "../../../options.js";
import { HOLDS_UNIQUE_KEY } from "../../../schema/indexes.js";
import type { Tables } from "../../../schema/tables.js";
import type { Enqueued } from "../../../types/enqueue.js";
import type { Recipient } from "../../../types/waits.js";
import { MAIL } from "../storage/claimed.js";
import {
  HAS_OLD_MESSAGES,
  IS_IN_ROWS,
  IS_OPEN_TO_OLD_WORKERS,
  OLD_MESSAGES,
  onSend,
  startInRows,
} from "../storage/older-formats.js";
import { fits, wake } from "../storage/parking.js";

// A job that never receives a message would otherwise collect them without end.
const MAX_MESSAGES = 1_000;
const MAX_BYTES = 4 * 2 ** 20;
/** How often `sendOrEnqueue` may find its key taken by a job that it then cannot reach, before it gives up. */
const MAX_TRIES = 20;

export const UNFINISHED: SQL = sql`status || '' in ('pending', 'processing', 'waiting')`;

export interface Outgoing {
  /** The name of the app's call, for error messages. */
  where: string;
  name: string;
  json: string;
  mustBeRead?: boolean;
}

/** A message's parts in SQL. */
interface Terms {
  name: SQL;
  data: SQL;
  /** The job's new `mail`, as an object to add to its `dj_options`: see unread.ts. */
  newMail: SQL;
  changesMail: SQL;
  /** A statement that gives the message to each job whose `id` this FROM clause has. */
  delivering(jobs: SQL): SQL;
}

function termsOf({ jobMessages, now }: Tables, message: Given<Outgoing>): Terms {
  const name = sql`${mapped(message, ({ name }) => name)}::text`;
  const data = sql`${mapped(message, ({ json }) => json)}::text::jsonb`;
  const bytes = mapped(message, ({ json }) => Buffer.byteLength(json));
  const mustBeRead = decided(message, ({ mustBeRead = false }) => mustBeRead);
  const mail = mustBeRead ? sql`'collects'` : sql`coalesce(${MAIL}, 'sent')`;
  return {
    name,
    data,
    newMail: sql`jsonb_build_object('mail', ${mail})`,
    changesMail: sql`${MAIL} is distinct from ${mail}`,
    delivering: (jobs) => sql`
      insert into ${jobMessages} (job_id, name, data, bytes, sent_at, must_be_read)
      select id::bigint, ${name}, (select ${data}), ${bytes}::int, ${now}, ${mustBeRead}::boolean from ${jobs}`,
  };
}

interface Request<To> {
  tables: Tables;
  to: To;
  message: Outgoing;
}

/**
 * The usual send: to one job with no unread messages, which is parked for this message or has never had one. An
 * app's statements are planned each time, and this one takes less than half the time of `sending`. For any other job it
 * changes nothing and returns no row. It tries only a job's first `match`, since a subquery is slow to plan.
 */
const toEmptyInbox = builtOnce<Request<number>>((tables, input) => {
  const { jobs, jobMessages, now } = tables;
  const { name, data, newMail, changesMail, delivering } = termsOf(tables, input.at("message"));
  const id = sql`${input.at("to")}::bigint`;
  const isAwaited = sql`(dj_parked -> 'messages' ? ${name})`;
  const isDue = sql`status = 'pending' and run_at <= ${now}`;
  return sql`
    with changed as (
      update ${jobs} as job set ${wake(tables, isAwaited)}, dj_options = job.dj_options || ${newMail}
      where id = ${id} and ${UNFINISHED} and ${IS_IN_ROWS} and not ${HAS_OLD_MESSAGES}
        and (${isAwaited} or ${changesMail}) and (${data} @> (dj_parked -> 'matches' -> ${name} -> 0)) is not false
        and (select count(*) = 0 from ${jobMessages} where ${exactly(sql`job_id`, sql`(select ${id})`)})
      returning id, case when ${isDue} then ${notifyShared(tables, sql`name`)} end as notified
    )
    ${delivering(sql`changed`)} returning true as sent`;
});

/** The send to any jobs. It locks the rows that it has to update in the order of their ids, so two sends cannot deadlock. */
function sending(tables: Tables, condition: SQL, message: Given<Outgoing>): SQL {
  const { jobs, jobMessages } = tables;
  const { name, data, newMail, changesMail, delivering } = termsOf(tables, message);
  const isAwaited = sql`((dj_parked -> 'messages' ? ${name}
    and ${fits(sql`(select data from given)`, sql`(dj_parked -> 'matches' -> ${name})`)}) is true)`;
  const changes = sql`(${isAwaited} or not ${IS_IN_ROWS} or ${changesMail})`;
  const locking = (which: SQL, lock: SQL): SQL => sql`
    select id, name, dj_inbox, ${changes} as changes, ${isAwaited} as wakes, ${IS_OPEN_TO_OLD_WORKERS} as old
    from ${jobs}
    where id = any(array(select id from matched where ${which})) and ${UNFINISHED}
    order by id + 0
    for ${lock}`;
  const uuid = sql`${mapped(message, () => crypto.randomUUID())}::text`;
  return sql`
    with given as materialized (select ${data} as data),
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
      set ${wake(tables, isAwaited)}, ${onSend(tables, { uuid, name, data }, newMail)}
      where job.id = any(array(select id from locked where changes)) and ${UNFINISHED}
        and not exists (select from is_full)
      returning id, ${IS_OPEN_TO_OLD_WORKERS} as old
    ),
    reached as materialized (
      select id, old from changed union all select id, old from locked where not changes and not exists (select from is_full)
    ),
    sent as (${delivering(sql`reached where not old`)})
    select json_build_object(
      'count', (select count(*) from reached), 'id', (select min(id) from reached), 'full', (select min(id) from is_full)
    )::text as json, ${notifyOfTopics(tables, sql`select distinct name from locked where wakes`)}`;
}

const toId = builtOnce<Request<number>>((tables, input) =>
  sending(tables, sql`id = ${input.at("to")}::bigint`, input.at("message")),
);

const toKey = builtOnce<Request<{ name: string; key: string }>>((tables, input) => {
  const to = input.at("to");
  const holdsKey = sql`${HOLDS_UNIQUE_KEY} and name = ${to.at("name")}::text and unique_key = ${to.at("key")}::text`;
  return sending(tables, holdsKey, input.at("message"));
});

/** How many jobs a send has reached, and the id of one of them. */
interface Reached {
  count: number;
  id: number | null;
}

async function run(db: Handle, statement: SQLWrapper, { where }: Outgoing): Promise<Reached> {
  const { full, ...reached } = await executeJson<Reached & { full: number | null }>(db, statement);
  if (full === null) return reached;
  throw new JobsError(
    "INBOX_FULL",
    `${where}: job ${full} has ${MAX_MESSAGES} messages or 4 MiB that it has not received, so no job got this one. ` +
      "If that job is not meant to get it, narrow the condition, as by the job's name.",
  );
}

/** Sends to the job with this id, or to all that meet a condition. It gives the number of jobs that it reached. */
export async function send(
  db: Handle,
  tables: Tables,
  to: number | SQL,
  message: Outgoing,
): Promise<number> {
  if (typeof to !== "number") return (await run(db, sending(tables, to, message), message)).count;
  const request = { tables, to, message };
  const { length } = await execute(db, toEmptyInbox(request));
  return length || (await run(db, toId(request), message)).count;
}

/** A new job gets its message in the statement that adds it, so this is atomic outside a transaction too. */
export async function sendOrEnqueue(
  db: Handle,
  tables: TablesAndFeatures,
  to: Recipient<unknown>,
  message: Outgoing,
): Promise<Enqueued> {
  const { where } = message;
  // With these options, a finished job may hold the key, or a running job may hold none, so they are refused.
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

  const isNew = sql`inserted where (to_jsonb(inserted) ->> 'duplicate') is distinct from 'true'`;
  const clauses = {
    ctes: [],
    conditions: [],
    after: [sql`dj_sent as (${termsOf(tables, message).delivering(isNew)})`],
  };
  for (let tries = 1; tries <= MAX_TRIES; tries++) {
    const { id } = await run(db, toKey({ tables, to: { name: spec.name, key }, message }), message);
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
