// The fence. A worker can freeze or be cut off, lose its lease, and wake up believing that a job is still its own
// while another worker runs it. So every write by a lease's owner goes through `fence`, below, which locks a job
// only if it is still `processing` under the writer's token. Recovery clears the token, a new claim replaces it,
// and a cancel changes the status, so a writer that is late changes nothing.
//
// A worker's write also skips a row that is merely locked. `inspect` then tells it which of these happened. The
// fence does not check the deadline: a lease that has run out still works until somebody recovers the job.
import { type SQL, type SQLWrapper, sql } from "drizzle-orm";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { decided, type Given, type Input, mapped } from "../../db/sql/built-once.js";
import { lockClause, type OnLock } from "../../db/sql/locks.js";
import { andAlso, array, textArray } from "../../db/sql/params.js";
import { failUnless } from "../../db/transactions/last-write.js";
import type { Tables } from "../../schema/tables.js";
import type { JobStatus } from "../../schema/types.js";
import { notifyEach } from "../notify.js";
import type { Consequences, LeasedJob } from "../types.js";

export interface FenceOptions {
  /** Default "skip": a worker never waits for a row, so it cannot deadlock with the app. */
  onLock?: OnLock;
  /** A condition that lets a job pass in another status, as when the writer's own transaction has cancelled it. */
  orWhen?: SQL;
  /** A further condition for each job. */
  andWhen?: SQL;
  /** True to lock FOR UPDATE, which skips a job that others have locked FOR KEY SHARE, and makes later ones wait. */
  excludesSharers?: boolean;
  /** Makes the statement fail unless every job passes. A write that is sent together with its COMMIT needs that. */
  mustPass?: true;
}

export interface Change {
  /** The SET clause. */
  set: SQL;
  /** A further condition for each job. A write that gives the fence an `orWhen` ignores it. */
  where?: SQL | undefined;
  /** CTEs that come before the update, and can read `fenced`. */
  before?: SQL[];
  /** CTEs that come after it, and can read `changed`. */
  after?: SQL[];
  /** A FROM clause with the `name` of each job that became pending. */
  nowPending?: SQL;
  /** The name of a CTE whose rows the write should return. */
  rows?: SQL;
}

export interface Written extends Consequences {
  /** For each lease, whether its job was changed. If not, `inspect` tells why. */
  accepted: boolean[];
  rows?: unknown[];
}

// Identifies a lease. The id is not enough, since one write can have a job twice: under a lost lease and under a
// new one.
const LEASE_ID: SQL = sql`(job.id || ' ' || job.lease_token)`;
export const leaseIdOf = ({ id, token }: LeasedJob): string => `${id} ${token}`;
const ADDRESS: SQL = sql`job.ctid as address`;
/** Columns for `fenced`: each job's `id`, and as `lease` the text that `leaseIdOf` gives for it. */
export const LEASE_COLUMNS: SQL = sql`job.id, ${LEASE_ID} as lease`;

/** Makes one change to all the jobs that these leases still hold. */
export function throughFence(
  db: Handle,
  tables: Tables,
  leased: readonly LeasedJob[],
  change: Change,
  options: FenceOptions = {},
): Promise<Written> {
  return runFenced(db, fencedChange(tables, leased, change, options), leased);
}

/** The statement of `throughFence`. */
export function fencedChange(
  tables: Tables,
  leased: Given<readonly LeasedJob[]>,
  { set, where, before = [], after = [], nowPending, rows }: Change,
  given: FenceOptions,
): SQL {
  const options = where && !given.orWhen ? { ...given, andWhen: where } : given;
  const count = mapped(leased, ({ length }) => length);
  // A single job gets a shorter statement, since planning the JSON summary below costs more than its update.
  if (before.length + after.length === 0 && !nowPending && decided(count, (n) => n === 1)) {
    const only = mapped(leased, ([job]) => job as LeasedJob);
    const job = { id: mapped(only, ({ id }) => id), token: mapped(only, ({ token }) => token) };
    const change = changeOne(tables, job, set, options);
    if (!options.mustPass) return change;
    return sql`
      with changed as (${change})
      select changed.*, ${failUnless(sql`changed.id is not null`)} from (select) as once left join changed on true`;
  }

  const allPassed = sql`(select count(*) from changed) = ${count}::int`;
  return sql`
    with fenced as materialized (${fenced(tables, leased, options)}) ${andAlso(before)},
    changed as (
      update ${tables.jobs} as job set ${set}
      where job.ctid = any(array(select address from fenced))
      returning job.id, job.lease_token, job.name, job.status, job.attempt, job.locked_at, job.run_at, job.to_review
    ) ${andAlso(after)}
    select json_build_object(
      'changed', case when not ${allPassed} then array(select ${LEASE_ID} from changed as job) end,
      'toReview', array(select id from changed where to_review is not null),
      ${rows && sql`'rows', array(select to_json(${rows}) from ${rows}),`}
      'toClaim', ${nowPending ? sql`array(select distinct name from ${nowPending})` : sql`'[]'::json`}
    )::text as json ${nowPending && sql`, ${notifyEach(tables, nowPending)}`}
      ${options.mustPass && sql`, ${failUnless(allPassed)}`}`;
}

/** Runs such a statement, in either of its forms. */
export async function runFenced(
  db: Handle,
  statement: SQLWrapper,
  leased: readonly LeasedJob[],
): Promise<Written> {
  const [row] = await execute<ChangedOne | { json: string }>(db, statement);
  if (!row || !("json" in row))
    return { accepted: [row !== undefined], toReview: row?.marked ? [row.id] : [], toClaim: [] };
  const { changed, ...consequences }: Consequences & { changed: string[] | null } = JSON.parse(
    row.json,
  );
  // Nearly always every job passes, and then the statement does not list them.
  const passed = changed && new Set(changed);
  return { ...consequences, accepted: leased.map((job) => !passed || passed.has(leaseIdOf(job))) };
}

/** Reads the options for a statement that is built once. Each option decides part of the statement's text. */
export function optionsOf(input: Input<FenceOptions | undefined>): FenceOptions {
  const options = input.map((given) => given ?? {});
  const keys = ["onLock", "orWhen", "andWhen", "excludesSharers", "mustPass"] as const;
  return Object.fromEntries(keys.map((key) => [key, options.fixed(key)]));
}

interface ChangedOne {
  id: number;
  marked: boolean;
}

/** A statement that changes one job, and returns a `ChangedOne` if the lease still held. */
function changeOne(
  tables: Tables,
  { id, token }: { id: Given<number>; token: Given<string> },
  set: SQL,
  options: FenceOptions = {},
): SQL {
  return sql`
    update ${tables.jobs} as job set ${set}
    where job.ctid = (${fence(tables, sql`${id}::bigint`, sql`${token}::uuid`, options)})
    returning job.id::float8, job.to_review is not null as marked`;
}

/** The fence itself: a query that locks a job if it is still running under this token. */
function fence(
  { jobs }: Tables,
  id: SQL,
  token: SQL,
  options: FenceOptions,
  columns: SQL = ADDRESS,
): SQL {
  const { onLock = "skip", orWhen, andWhen, excludesSharers } = options;
  return sql`
    select ${columns}
    from ${jobs} as job
    where job.id = ${id} and job.lease_token = ${token} and (job.status || '' = 'processing' ${orWhen && sql`or ${orWhen}`})
      ${andWhen && sql`and ${andWhen}`}
    ${excludesSharers ? sql`for update skip locked` : lockClause(onLock)}`;
}

/** The fence for a batch: a query that locks the jobs which these leases still hold. */
export function fenced(
  tables: Tables,
  leased: Given<readonly LeasedJob[]>,
  options: FenceOptions,
  columns: SQL = ADDRESS,
): SQL {
  // The jobs of one claim share a token, so one index scan finds them all.
  const claims = mapped(leased, byToken);
  const tokens = mapped(claims, (claims) => [...claims.keys()]);
  const idLists = mapped(claims, (claims) =>
    Array.from(claims.values(), (ids) => `{${ids.join(",")}}`),
  );
  const locking = (ids: SQL, token: SQL): SQL =>
    fence(tables, sql`any((select ${ids}::bigint[])::bigint[])`, token, options, columns);
  if (decided(claims, ({ size }) => size === 1)) {
    const first = ([only]: string[]): string | undefined => only;
    return locking(sql`${mapped(idLists, first)}::text`, sql`${mapped(tokens, first)}::uuid`);
  }
  return sql`
    select locked.*
    from unnest(${array("uuid", tokens)}, ${textArray(idLists)}) as claim(token, ids),
    lateral (${locking(sql`claim.ids`, sql`claim.token`)}) as locked`;
}

function byToken(leased: readonly LeasedJob[]): Map<string, number[]> {
  const claims = new Map<string, number[]>();
  for (const { id, token } of leased) claims.get(token)?.push(id) ?? claims.set(token, [id]);
  return claims;
}

/**
 * Gives each job of a batch its own jsonb value inside a `Change`. `json` gives that value as text, or undefined
 * for NULL. Postgres parses the values once. With `inRecheck`, for a subquery in the fence's condition, it parses
 * them at each use: see "Rechecks" in db/sql/planner.ts.
 */
export function perJob<Item extends LeasedJob>(
  batch: Given<readonly Item[]>,
  json: (item: Item) => string | undefined,
  { inRecheck = false } = {},
): SQL {
  const members = mapped(batch, (items) => {
    const members: string[] = [];
    for (const item of items) {
      const value = json(item);
      if (value !== undefined) members.push(`"${leaseIdOf(item)}":${value}`);
    }
    return members;
  });
  if (decided(members, ({ length }) => length === 0)) return sql`null::jsonb`;
  const values = sql`${mapped(members, (members) => `{${members.join(",")}}`)}::text::jsonb`;
  return sql`(${inRecheck ? values : sql`(select ${values})`} -> ${LEASE_ID})`;
}

/**
 * What became of a lease: the job's status if it still has that token, and otherwise why not. Settling
 * a job leaves its token, so this also tells whether a write whose reply was lost went through.
 */
export type LeaseState = JobStatus | "lost" | "deleted";

export function inspect(
  db: Handle,
  { jobs }: Tables,
  leased: readonly LeasedJob[],
): Promise<LeaseState[]> {
  const ids = leased.map((job) => job.id);
  const tokens = leased.map((job) => job.token);
  return executeJson(
    db,
    sql`
      select json_agg(coalesce((
        select case when job.lease_token = lease.token then job.status else 'lost' end
        from ${jobs} as job where job.id = lease.id
      ), 'deleted') order by lease.n)::text as json
      from unnest(${array("bigint", ids)}, ${array("uuid", tokens)})
        with ordinality as lease(id, token, n)`,
  );
}
