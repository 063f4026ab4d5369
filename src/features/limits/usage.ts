// The first statement of a limited claim. It reads how much of its limits a name has used, and which
// jobs could go next, all in one snapshot. A name with no `keyLimit` counts as one key, the empty one.
import { type SQL, sql } from "drizzle-orm";
import { termsOf } from "../../core/claim/claim.js";
import { asJson, fromPositions } from "../../core/claim/cursor.js";
import { dueJobs, POSITION } from "../../core/claim/peek.js";
import type { Spec } from "../../core/hooks.js";
import { isPaused, pausedUntil } from "../../core/manage/pause.js";
import type { Position, Terms } from "../../core/types.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce, type Input } from "../../db/sql/built-once.js";
import { jsonb, millis, textArray } from "../../db/sql/params.js";
import { among } from "../../db/sql/planner.js";
import { LIMITED_RUNNING } from "../../schema/indexes.js";
import { readyKeys, readyWith, startsOfName } from "./candidates.js";
import { type GroupRow, inGroup } from "./group.js";
import { GROUPS, latestRow, ROW_VERSION, type RowVersion } from "./limit-rows.js";
import { isReserved } from "./reservation.js";
import { halfOf, type Limit, type Usage } from "./room.js";

export interface UsageRequest {
  /** How many keys to find, and how many due jobs of each. */
  keys: number;
  each: number;
  terms: Terms;
  /** True to skip the jobs that other transactions have locked. */
  unlockedOnly: boolean;
  /** True to read nothing if another worker has reserved the next claim. */
  unlessReserved: boolean;
  /** What a chooser has to know of each job. Without it, only the id is read. */
  columns: SQL | undefined;
  /** The keys to try, and where to resume each. Without this list, the keys are found in the index. */
  resume: { key: string; positions: Position[] }[] | undefined;
  /** What was running at an earlier read, if no claim came between that read and this worker's own claim. */
  known: RunningClaims | undefined;
}

/** The claims whose jobs were running at one moment. Times are the database's, as text. */
export interface RunningClaims {
  claimedAt: string[];
  at: string;
}

export interface KeyUsage extends Usage {
  key: string;
  /** True if one of the key's running jobs was prefetched, and may still be waiting for a slot. */
  prefetched: boolean;
  due: Pick<Position, "id">[];
}

/** The version is that of the name's own row in the limits table, which every claim rewrites. */
export interface LimitState extends Usage, RowVersion {
  paused: boolean;
  /** With a group, `running` and `starts` are the group's. */
  group: GroupRow | null;
  /** The database's clock, in milliseconds since 1970. */
  now: number;
  /** When a claim last used up the concurrency of the name's limit: see used-up.ts. */
  fullAt: number | null;
  runningNow: RunningClaims;
  /** The keys that have room and due jobs, in order, starting after the key that was served last. */
  keys: KeyUsage[];
  /** True if some due job still has the empty key, and needs its real one: see keys.ts. */
  unkeyed: boolean;
  /** If no key has room and a due job: the earliest time at which a key that has used up its rate gets room. */
  opensAt: number | null;
}

type Values = UsageRequest & { tables: Spec["tables"]; spec: Spec };

const statement = builtOnce<Values>((tables, input) => {
  const spec = input.fixed("spec");
  const { perKey, group } = spec.limits ?? {};
  const clock = millis(tables.now);
  const unkeyed = sql`exists (${readyKeys(spec, { upTo: sql`''` })})`;

  // The `||` unpacks the name's pauses once, and not for each key.
  return sql`
    with whole as materialized (
      select ${ROW_VERSION}, starts, last_key, record,
        ${isPaused(tables)} as paused, pauses || '{}' as pauses
      ${latestRow(tables, spec.name, sql`''`)}
    ),
    ${
      group &&
      sql`shared as materialized (
      select ${ROW_VERSION}, starts, coalesce(members, '{}') as members
      ${latestRow(tables, GROUPS, sql`${group}::text`)}
    ),`
    }
    running as materialized (${runningJobs(spec, input.at("known"))}),
    open as materialized (${openKeys(spec, input, clock)})
    select case when ${input.at("unlessReserved")}::boolean and ${isReserved(spec)} then '"reserved"' else coalesce((
      select json_build_object(
        'address', address, 'version', version, 'paused', paused, 'now', ${clock},
        'starts', ${group ? sql`(select starts from shared)` : sql`starts`},
        'fullAt', record -> 'limit.concurrency',
        'group', ${group ? sql`(select to_json(shared) from shared)` : sql`null`},
        'running', (select count(*) from running),
        'runningNow', json_build_object(
          'claimedAt', array(select distinct locked_at from running), 'at', ${tables.now}
        ),
        'keys', array(select to_json(open) from open),
        'unkeyed', ${perKey && !input.at("resume").decide(Boolean) ? unkeyed : sql`false`},
        'opensAt', ${perKey?.per ? firstOpening(spec, perKey, clock) : sql`null`}
      )::text
      from whole
    ), 'null') end as json`;
});

/** Reads the name's state, and first makes its rows in the limits table if they are missing. */
export async function readUsage(
  db: Handle,
  spec: Spec,
  request: UsageRequest,
): Promise<LimitState | "reserved"> {
  const { name, tables } = spec;
  const group = spec.limits?.group;
  const state = await executeJson<LimitState | "reserved" | null>(
    db,
    statement({ tables, spec, ...request }),
  );
  if (state === "reserved" || (state && (state.group || !group))) return state;

  await execute(
    db,
    sql`
      insert into ${tables.jobLimits} (name, key)
      values (${name}::text, '') ${group && sql`, (${GROUPS}::text, ${group}::text)`}
      on conflict do nothing`,
  );
  return readUsage(db, spec, request);
}

/**
 * A query for the running jobs that count against the limit. With `known`, it looks only at the claims
 * that were running then, and at later ones. Otherwise it would walk the index entry of every job
 * that has run since the start of a long-running transaction.
 */
function runningJobs({ name, tables, limits }: Spec, known: Input<RunningClaims | undefined>): SQL {
  // Only the name's own jobs count against its keys.
  const key = sql`case when name = ${name}::text then limit_key else '' end as limit_key`;
  const all = sql`select locked_at, ${key}, claimed_ahead from ${tables.jobs}`;
  const ofGroup = sql`(select members from shared)`;
  const counted = limits?.group ? inGroup(ofGroup, sql`${name}::text`) : sql`name = ${name}::text`;
  const running = sql`${all} where ${LIMITED_RUNNING} and ${counted}`;
  if (!known.decide(Boolean)) return running;
  const earlier = known as Input<RunningClaims>;
  const readAt = sql`${earlier.at("at")}::text::timestamptz`;
  return sql`
    ${running} and locked_at >= ${readAt}
    union all
    select job.* from unnest(${textArray(earlier.at("claimedAt"))}::timestamptz[]) as claim(at),
      lateral (${running} and locked_at = claim.at offset 0) as job
    where claim.at < ${readAt}`;
}

/** A query for the `KeyUsage` of the keys that have both room and due jobs. */
function openKeys(spec: Spec, input: Input<Values>, clock: SQL): SQL {
  const perKey = spec.limits?.perKey;
  // A prefetch skips the keys that are beyond half of their limit and already have a prefetched job.
  const half =
    perKey && input.decide(({ terms }) => Boolean(terms.worker?.prefetch))
      ? halfOf(perKey)
      : undefined;
  const [keys, each, resume] = [input.at("keys"), input.at("each"), input.at("resume")];
  const columns = input.fixed("columns");
  const fromHead = perKey ? undefined : startsOfName(spec);
  const due = dueJobs(spec, {
    pending: perKey && readyWith(sql`listed.key`),
    starts: resume.decide(Boolean) ? fromPositions(sql`listed.positions`) : fromHead,
    each,
    terms: termsOf(input.at("terms")),
    unlockedOnly: input.fixed("unlockedOnly"),
    columns: columns ? sql`${POSITION}, ${columns}` : sql`job.id`,
  });
  const isUnder = (limit: Limit): SQL => {
    const started = recentStarts(
      sql`used.starts`,
      limit,
      clock,
      sql`coalesce(sum((start ->> 1)::int), 0)`,
    );
    return sql`used.running < ${limit.concurrency}::int ${limit.per ? sql`and ${started} < ${limit.max}::int` : undefined}`;
  };
  const unpaused = sql`${pausedUntil(spec.tables, sql`(select pauses from whole)`, sql`listed.key`)} is null`;
  const hasRoom = sql`${perKey ? sql`${unpaused} and ${isUnder(perKey)}` : sql`true`} ${half && sql`and (not used.prefetched or ${isUnder(half)})`}`;
  const counts = sql`(
    select jsonb_object_agg(limit_key, count) from (select limit_key, count(*) from running group by 1) as counts
  )`;
  const starts = sql`(select starts from ${spec.tables.jobLimits} where name = ${spec.name}::text and key = listed.key)`;

  return sql`
    select listed.key, used.running, used.prefetched, used.starts, work.due
    from (${roundRobin(spec, resume)}) as listed,
    lateral (
      select coalesce((${counts} ->> listed.key)::int, 0) as running,
        ${half ? among(sql`listed.key`, sql`select limit_key from running where claimed_ahead`) : sql`false`} as prefetched,
        ${perKey?.per ? starts : sql`null::jsonb`} as starts
      offset 0
    ) as used,
    lateral (select array(${due} limit ${each}::int) as due where ${hasRoom} offset 0) as work
    where cardinality(work.due) > 0
    limit (select ${keys}::int)`;
}

/** A query for the keys in round-robin order: those after the key that was served last, and then the rest. */
function roundRobin(spec: Spec, resume: Input<UsageRequest["resume"]>): SQL {
  const last = sql`(select coalesce(last_key, '') from whole)`;
  if (resume.decide(Boolean)) {
    const given = jsonb(
      resume.map((keys) =>
        keys?.map(({ key, positions }) => ({ key, positions: asJson(positions) })),
      ),
    );
    return sql`
      select key, positions from jsonb_to_recordset(${given}) as given(key text, positions jsonb)
      order by key <= ${last}, key`;
  }
  if (!spec.limits?.perKey) return sql`select ''::text as key`;
  return sql`
    select value as key from (${readyKeys(spec, { after: last })}) as later
    union all
    select value from (${readyKeys(spec, { after: sql`''`, upTo: last })}) as earlier`;
}

/** The `opensAt` of `LimitState`. */
function firstOpening({ name, tables }: Spec, limit: Limit, clock: SQL): SQL {
  const opening = sql`case when sum((start ->> 1)::int) >= ${limit.max}::int
    then min((start ->> 0)::float8) + ${limit.per}::float8 end`;
  return sql`case when not exists (select from open) then (
    select min(${recentStarts(sql`part.starts`, limit, clock, opening)})
    from unnest(array(
      select starts from ${tables.jobLimits} where name = ${name}::text and key <> ''
    )) as part(starts)
  ) end`;
}

/** An aggregate over those of the `starts` that still count against the rate. */
function recentStarts(starts: SQL, limit: Limit, clock: SQL, aggregate: SQL): SQL {
  return sql`(
    select ${aggregate} from jsonb_array_elements(${starts}) as start
    where (start ->> 0)::float8 > ${clock} - ${limit.per}::float8
  )`;
}
