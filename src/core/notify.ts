import { type SQL, sql } from "drizzle-orm";
import { textArray } from "../db/sql/params.js";
import type { Tables } from "../schema/tables.js";
import type { Spec } from "./hooks.js";
import type { NewJob } from "./types.js";

// The payload of a notification is a job's name, or one of these topics. They start with a space, which no name
// can.
export const CHECK_LEASES = " leases";
export const REVIEW_MARKS = " marks";

/**
 * A select-list item that tells workers about `topic`, once the transaction commits.
 *
 * NOTIFY holds a database-wide lock through the commit, so a NOTIFY in every enqueue would make the app's commits
 * wait for each other. Instead, of the open transactions that began in the same 20 ms, only the one that gets an
 * advisory lock notifies. Workers look again shortly afterwards, and find the jobs of the others. If the notifying
 * transaction rolls back, those jobs wait for the next poll.
 */
export function notifyShared({ channel, notify }: Tables, topic: string | SQL): SQL {
  if (!notify) return sql`null`;
  const key =
    typeof topic === "string" ? `${channel} ${topic}` : sql`${`${channel} `}::text || ${topic}`;
  return sql`case when pg_try_advisory_xact_lock(hashtextextended(
    ${key}::text, (date_part('epoch', now()) * 50)::bigint
  )) then pg_notify(${channel}::text, ${topic}::text)::text end`;
}

/** A shared notification for each of `topics`, a query. It runs once, however many rows the statement has. */
export function notifyOfTopics(tables: Tables, topics: SQL): SQL {
  return sql`(select count(${notifyShared(tables, sql`topic`)})::text from (${topics}) as news(topic))`;
}

/**
 * For the RETURNING clause of new jobs: notifies of their name if one is pending, and of marks if one has a mark.
 * It reads no column, since a role that only enqueues may select no column but `id`.
 */
export function notifyOfMany({ name, tables }: Spec, jobs: NewJob[]): SQL {
  const anyPending = jobs.some(({ row }) => !row.status);
  const anyMarked = jobs.some(({ row }) => row.to_review);
  const topics = [...(anyPending ? [name] : []), ...(anyMarked ? [REVIEW_MARKS] : [])];
  return notifyOfTopics(tables, sql`select unnest(${textArray(topics)})`);
}

export function notifyOfOne({ name, tables }: Spec, isPending: boolean): SQL {
  return notifyShared(tables, isPending ? name : REVIEW_MARKS);
}

/** A select-list item that notifies once for each `name` among `rows`, a FROM clause. */
export function notifyEach({ channel, notify }: Tables, rows: SQL): SQL {
  if (!notify) return sql`null`;
  return sql`(
    select count(pg_notify(${channel}::text, name))::int
    from (select distinct name from ${rows}) as names
  )`;
}
