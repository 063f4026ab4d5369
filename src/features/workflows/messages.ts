// Sending a message: a row in `job_messages` for each job, which commits with its sender.
// storage/parking.ts explains the locks, and receive.ts is the handler's side.
import { type SQL, sql } from "drizzle-orm";
import { notifyOfTopics } from "../../core/notify.js";
import type { QueueSettings, Spec, TablesAndFeatures } from "../../core/seams.js";
import { checkName, schemaOption } from "../../core/spec.js";
import { prepare } from "../../core/validate.js";
import { conditionOf } from "../../core/which.js";
import { executeJson } from "../../db/execute.js";
import { checkHandle, type Handle } from "../../db/handle.js";
import { exactly } from "../../db/planner.js";
import { JobsError } from "../../errors.js";
import { invalid, isObject } from "../../options.js";
import type { Message } from "../../types/waits.js";
import {
  IS_IN_ROWS,
  IS_OPEN_TO_OLD_WORKERS,
  OLD_MESSAGES,
  onSend,
} from "./storage/older-formats.js";
import { wake } from "./storage/parking.js";

// A job that never receives a message would otherwise collect them without end.
const MAX_MESSAGES = 1_000;
const MAX_BYTES = 4 * 2 ** 20;

// Not a WeakMap: the message may come from the package's other build.
const KIND = Symbol.for("drizzle-jobs.message");

interface Kind {
  name: string;
  schema: Spec["payload"];
  tables: TablesAndFeatures;
}

export function createMessage(queue: QueueSettings, name: string, given: unknown): Message {
  checkName("message", name);
  const { tables, maxPayloadBytes } = queue;
  const schema = schemaOption(`message("${name}"): the second argument`, given);
  const where = `send of "${name}"`;

  const message: Omit<Message, "$data"> = {
    name,
    async send(tx, which, data) {
      checkHandle(where, tx);
      const condition = conditionOf(where, which);
      const { json } = await prepare({ name, part: "data" }, schema, data, maxPayloadBytes);
      const { reached, full } = await send(tx, tables, condition, name, json);
      if (full === null) return reached;
      throw new JobsError(
        "INBOX_FULL",
        `${where}: job ${full} has ${MAX_MESSAGES} messages or 4 MiB that it has not received, so no job got this one. ` +
          "If that job is not meant to get it, narrow the condition, as by the job's name.",
      );
    },
  };
  const kind: Kind = { name, schema, tables };
  return Object.defineProperty(message, KIND, { value: kind }) as Message;
}

/** It locks the rows that it has to change in the order of their ids, so that two sends cannot deadlock. */
function send(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
  name: string,
  json: string,
): Promise<{ reached: number; full: number | null }> {
  const { jobs, jobMessages, now } = tables;
  const isAwaited = sql`((dj_parked -> 'messages' ? ${name}::text) is true)`;
  const changes = sql`(${isAwaited} or not ${IS_IN_ROWS})`;
  const locking = (which: SQL, lock: SQL): SQL => sql`
    select id, name, dj_inbox, ${changes} as changes, ${isAwaited} as wakes, ${IS_OPEN_TO_OLD_WORKERS} as old
    from ${jobs}
    where id = any(array(select id from matched where ${which}))
      and status || '' in ('pending', 'processing', 'waiting')
    order by id + 0
    for ${lock}`;
  return executeJson(
    db,
    sql`
      with matched as materialized (
        select id, ${changes} as changes from ${jobs}
        where (${condition}) and status in ('pending', 'processing', 'waiting')
      ),
      to_change as materialized (${locking(sql`changes`, sql`no key update`)}),
      to_share as materialized (${locking(sql`not changes`, sql`key share`)}),
      reached as materialized (select * from to_change union all select * from to_share),
      is_full as materialized (
        select id from reached as job
        where (
          select count(*) >= ${MAX_MESSAGES}::int or sum(bytes) >= ${MAX_BYTES}::int from (
            select bytes from ${jobMessages} where ${exactly(sql`job_id`, sql`job.id`)} and child_id is null
            union all select bytes from (${OLD_MESSAGES}) as old
          ) as unread
        )
      ),
      sent as (
        insert into ${jobMessages} (job_id, name, data, bytes, sent_at)
        select id, ${name}::text, (select ${json}::text::jsonb), ${Buffer.byteLength(json)}::int, ${now}
        from reached where not old and not exists (select from is_full)
      ),
      changed as (
        update ${jobs} as job set ${wake(tables, isAwaited)}, ${onSend(tables, name, json)}
        where job.id = any(array(select id from reached where changes)) and not exists (select from is_full)
      )
      select json_build_object(
        'reached', (select count(*) from reached),
        'full', (select min(id) from is_full)
      )::text as json, ${notifyOfTopics(tables, sql`select distinct name from reached where wakes`)}`,
  );
}

export function kindOf(tables: TablesAndFeatures, message: unknown): Kind {
  const kind = isObject(message) && (message[KIND] as Kind | undefined);
  if (kind && kind.tables === tables) return kind;
  throw invalid(
    "job.receive: the second argument",
    "a message from this queue's message()",
    message,
  );
}
