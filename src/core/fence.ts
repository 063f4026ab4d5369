// The fence. A worker can freeze or be cut off, lose its lease, and wake up believing that a job
// is still its own while another worker runs it. So every write by a lease's owner goes through
// `fence`, below, which locks a job only if it is still `processing` under the writer's token.
// Recovery clears the token, a new claim replaces it, and a cancel changes the status, so a writer
// that is late changes nothing. A worker skips a locked row too, and `inspect` tells the cases apart.
// The deadline is not checked: a lease that has run out works until somebody recovers the job.
import { type SQL, sql } from "drizzle-orm";
import { execute, executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { failUnless } from "../db/last-write.js";
import { lockClause, type OnLock } from "../db/locks.js";
import { andAlso, array, textArray } from "../db/params.js";
import type { Tables } from "../schema/tables.js";
import type { JobStatus } from "../schema/types.js";
import { notifyEach } from "./notify.js";
import type { Consequences, LeasedJob, Marked } from "./types.js";

export interface FenceOptions {
  /** Default "skip": a worker never waits for a row, so it cannot deadlock with the app. */
  onLock?: OnLock;
  /** Lets another status through too, for a job that the writer's own transaction has cancelled. */
  orWhen?: SQL;
  /** A further condition for each job. */
  andWhen?: SQL;
  /** True to pass over a job that others have locked FOR KEY SHARE, and to make later ones wait. */
  excludesSharers?: boolean;
  /** Has the statement fail unless every job passes, for a write that travels with its COMMIT. */
  mustPass?: true;
}

export interface Change {
  /** The SET clause. */
  set: SQL;
  /** A further condition for each job, which the fence's `orWhen` lifts. */
  where?: SQL | undefined;
  /** CTEs that come before the update, and can read `fenced`. */
  before?: SQL[];
  /** CTEs that come after it, and can read `changed`. */
  after?: SQL[];
  /** A FROM clause with the `name` of each job that became pending. */
  nowPending?: SQL;
  /** A CTE whose rows to give back. */
  rows?: SQL;
}

export interface Written extends Consequences {
  /** For each lease, whether its job was changed. If not, `inspect` tells why. */
  accepted: boolean[];
  rows?: unknown[];
}

// The id is not enough: one write can have a job twice, under a lost lease and under a new one.
const LEASE_ID: SQL = sql`(job.id || ' ' || job.lease_token)`;
export const leaseIdOf = ({ id, token }: LeasedJob): string => `${id} ${token}`;
const ADDRESS: SQL = sql`job.ctid as address`;
/** For `fenced`: each job's `id`, and what `leaseIdOf` gives for it as `lease`. */
export const LEASE_COLUMNS: SQL = sql`job.id, ${LEASE_ID} as lease`;

/** Makes one change to all the jobs that these leases still hold. */
export async function throughFence(
  db: Handle,
  tables: Tables,
  leased: readonly LeasedJob[],
  { set, where, before = [], after = [], nowPending, rows }: Change,
  given: FenceOptions = {},
): Promise<Written> {
  const options = where && !given.orWhen ? { ...given, andWhen: where } : given;
  // The short form. For one job, planning the JSON summary below costs more than the update.
  const [only] = leased;
  if (only && leased.length === 1 && before.length + after.length === 0 && !nowPending) {
    const change = changeOne(tables, only, set, options);
    const checked = sql`
      with changed as (${change})
      select changed.*, ${failUnless(sql`changed.id is not null`)} from (select) as once left join changed on true`;
    const rows = await execute<Marked>(db, options.mustPass ? checked : change);
    return { accepted: [rows.length > 0], marks: rows.filter(({ mark }) => mark), toClaim: [] };
  }

  const { changed, ...consequences } = await executeJson<
    Consequences & { changed: string[] | null }
  >(
    db,
    sql`
      with fenced as materialized (${fenced(tables, leased, options)}) ${andAlso(before)},
      changed as (
        update ${tables.jobs} as job set ${set}
        where job.ctid = any(array(select address from fenced))
        returning job.id, job.lease_token, job.name, job.status, job.attempt, job.locked_at, job.run_at, job.to_review
      ) ${andAlso(after)}
      select json_build_object(
        'changed', case when (select count(*) from changed) < ${leased.length}::int
          then array(select ${LEASE_ID} from changed as job) end,
        'marks', array(
          select json_build_object('id', id, 'mark', to_review) from changed where to_review is not null
        ),
        ${rows && sql`'rows', array(select to_json(${rows}) from ${rows}),`}
        'toClaim', ${nowPending ? sql`array(select distinct name from ${nowPending})` : sql`'[]'::json`}
      )::text as json ${nowPending && sql`, ${notifyEach(tables, nowPending)}`}
        ${options.mustPass && sql`, ${failUnless(sql`(select count(*) from changed) = ${leased.length}::int`)}`}`,
  );
  // Nearly always every job passes, and then the statement does not list them.
  const passed = changed && new Set(changed);
  return { ...consequences, accepted: leased.map((job) => !passed || passed.has(leaseIdOf(job))) };
}

/** A statement that changes one job, and returns it as `Marked` if the lease still held. */
export function changeOne(
  tables: Tables,
  { id, token }: { id: number | SQL; token: string | SQL },
  set: SQL,
  options: FenceOptions = {},
): SQL {
  return sql`
    update ${tables.jobs} as job set ${set}
    where job.ctid = (${fence(tables, sql`${id}::bigint`, sql`${token}::uuid`, options)})
    returning job.id::float8, job.to_review as mark`;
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

/** A query that locks the jobs which these leases still hold, for a write that does not change their rows. */
export function fenced(
  tables: Tables,
  leased: readonly LeasedJob[],
  options: FenceOptions,
  columns: SQL = ADDRESS,
): SQL {
  // The jobs of one claim share a token, so one index scan finds them all.
  const claims = new Map<string, number[]>();
  for (const { id, token } of leased) claims.get(token)?.push(id) ?? claims.set(token, [id]);
  const idLists = Array.from(claims.values(), (ids) => `{${ids.join(",")}}`);
  const locking = (ids: SQL, token: SQL): SQL =>
    fence(tables, sql`any((select ${ids}::bigint[])::bigint[])`, token, options, columns);
  if (claims.size === 1) return locking(sql`${idLists[0]}::text`, sql`${leased[0]?.token}::uuid`);
  return sql`
    select locked.*
    from unnest(${array("uuid", [...claims.keys()])}, ${textArray(idLists)}) as claim(token, ids),
    lateral (${locking(sql`claim.ids`, sql`claim.token`)}) as locked`;
}

/**
 * In a `Change`, each job's own value as jsonb. `json` gives its text, or undefined for NULL. The values are parsed
 * once, except `inRecheck`, which is for a subquery in the fence's condition: see "Rechecks" in db/planner.ts.
 */
export function perJob<Item extends LeasedJob>(
  batch: readonly Item[],
  json: (item: Item) => string | undefined,
  { inRecheck = false } = {},
): SQL {
  const members: string[] = [];
  for (const item of batch) {
    const value = json(item);
    if (value !== undefined) members.push(`"${leaseIdOf(item)}":${value}`);
  }
  if (members.length === 0) return sql`null::jsonb`;
  const values = sql`${`{${members.join(",")}}`}::text::jsonb`;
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
