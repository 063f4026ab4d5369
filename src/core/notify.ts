import { type SQL, sql } from "drizzle-orm";
import type { Tables } from "../schema/tables.js";

// A notification's payload is a job's name, or a topic that starts with a space, as no name can.
export const CHECK_LEASES = " leases";
export const REVIEW_MARKS = " marks";

/**
 * A select-list item that tells workers about new jobs of `name`, once the transaction commits.
 *
 * NOTIFY holds a database-wide lock through the commit, so one on every enqueue would line up the
 * app's own commits. Of the open transactions that began in the same 20 ms, only the one that
 * gets an advisory lock notifies. Workers look again shortly after, and find the others' jobs.
 */
export function notifyShared({ channel, notify }: Tables, name: string | SQL): SQL {
  if (!notify) return sql`null`;
  const key =
    typeof name === "string" ? `${channel} ${name}` : sql`${`${channel} `}::text || ${name}`;
  return sql`
    case when pg_try_advisory_xact_lock(hashtextextended(
      ${key}::text, (date_part('epoch', now()) * 50)::bigint
    )) then pg_notify(${channel}::text, ${name}::text)::text end`;
}

/** A select-list item that notifies once for each `name` among `rows`, a FROM clause. */
export function notifyEach({ channel, notify }: Tables, rows: SQL): SQL {
  if (!notify) return sql`null`;
  return sql`(
    select count(pg_notify(${channel}::text, name))::int
    from (select distinct name from ${rows}) as names
  )`;
}
