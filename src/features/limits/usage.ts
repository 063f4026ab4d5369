import { type SQL, sql } from "drizzle-orm";
import { asJson, fromPositions } from "../../core/claim/cursor.js";
import { dueJobs } from "../../core/claim/peek.js";
import { isPaused, pausedUntil } from "../../core/manage/pause.js";
import type { Spec } from "../../core/seams.js";
import type { Position, Terms } from "../../core/types.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf, jsonb, millis } from "../../db/sql/params.js";
import { among, exactly, NO_SORT } from "../../db/sql/planner.js";
import { LIMITED_RUNNING } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import { headsOf, pendingOf, readyKeys } from "./candidates.js";
import { GROUPS, type GroupRow, inGroup } from "./group.js";
import type { Limit, Usage } from "./room.js";

export interface UsageRequest {
  /** For a claim ahead: a key beyond this is passed over while it has a job that was claimed so. */
  spare: Limit | undefined;
  /** How many keys to find, and how many due jobs of each. */
  keys: number;
  each: number;
  terms: Terms;
  unlockedOnly: boolean;
  columns: SQL | undefined;
  /** The keys to try, in order, and where to resume each. Without it, they are found in the index. */
  resume: { key: string; positions: Position[] }[] | undefined;
  /** The jobs that were running at a moment since which only later claims can have added any. */
  known: Running | undefined;
}

export interface Running {
  ids: number[];
  /** The database's clock, as text. */
  at: string;
}

export interface KeyUsage extends Usage {
  key: string;
  /** True if one of its running jobs was claimed ahead, and may still wait for a slot. */
  ahead: boolean;
  due: Position[];
}

export interface LimitState extends Usage {
  /** The name's own row in the limits table. Every claim rewrites it, which changes its version. */
  address: string;
  version: string;
  paused: boolean;
  /** With a group, `running` and `starts` are the group's. */
  group: GroupRow | null;
  /** The database's clock, in milliseconds since 1970. */
  now: number;
  runningNow: Running;
  /** Keys that have room and due jobs, in turn from the one after the last that was served. */
  keys: KeyUsage[];
  /** True if some due job has the empty key, and so is among no key's jobs yet. */
  unkeyed: boolean;
  /** If no key can go: when the first that is at its rate gets room again. */
  opensAt: number | null;
}

/** Reads how much of its limits a name has used, and which of its jobs could go next. */
export async function readUsage(
  db: Handle,
  spec: Spec,
  request: UsageRequest,
): Promise<LimitState> {
  const { name, tables } = spec;
  const { jobLimits, now } = tables;
  const { perKey, group } = spec.limits ?? {};
  const clock = millis(now);
  const unkeyed = sql`exists (${readyKeys(spec, { upTo: sql`''` })})`;

  // The `||` unpacks the name's pauses once, and not for each key.
  const state = await executeJson<LimitState | null>(
    db,
    sql`
      with whole as materialized (
        select row.ctid::text as address, row.xmin::text as version, starts, last_key,
          ${isPaused(tables)} as paused, pauses || '{}' as pauses
        ${latestRow(tables, name, sql`''`)}
      ),
      ${
        group &&
        sql`shared as materialized (
        select row.ctid::text as address, row.xmin::text as version, starts, coalesce(members, '{}') as members
        ${latestRow(tables, GROUPS, sql`${group}::text`)}
      ),`
      }
      running as materialized (${runningJobs(spec, request.known)}),
      open as materialized (${openKeys(spec, request, clock)})
      select coalesce((
        select json_build_object(
          'address', address, 'version', version, 'paused', paused, 'now', ${clock},
          'starts', ${group ? sql`(select starts from shared)` : sql`starts`},
          'group', ${group ? sql`(select to_json(shared) from shared)` : sql`null`},
          'running', (select count(*) from running),
          'runningNow', json_build_object('ids', array(select id from running), 'at', to_json(${now})),
          'keys', array(select to_json(open) from open),
          'unkeyed', ${perKey && !request.resume ? unkeyed : sql`false`},
          'opensAt', ${perKey?.per ? firstOpening(spec, perKey, clock) : sql`null`}
        )::text
        from whole
      ), 'null') as json`,
  );
  if (state && (state.group || !group)) return state;

  await execute(
    db,
    sql`
      insert into ${jobLimits} (name, key)
      values (${name}::text, '') ${group && sql`, (${GROUPS}::text, ${group}::text)`}
      on conflict do nothing`,
  );
  return readUsage(db, spec, request);
}

/** It reads backwards, since an old snapshot keeps all the row's earlier versions. */
function latestRow({ jobLimits }: Tables, name: string, key: SQL): SQL {
  return sql`
    from ${jobLimits} as row, ${NO_SORT}
    where name = ${name}::text and ${exactly(sql`key`, key)}
    order by key desc
    limit 1`;
}

// Without `known`, an old snapshot would have it walk every job that has run since.
function runningJobs({ name, tables, limits }: Spec, known: Running | undefined): SQL {
  // Only the name's own jobs count against its keys.
  const key = sql`case when name = ${name}::text then limit_key else '' end as limit_key`;
  const all = sql`select id, ${key}, claimed_ahead from ${tables.jobs}`;
  const ofGroup = sql`(select members from shared)`;
  const counted = limits?.group ? inGroup(ofGroup, sql`${name}::text`) : sql`name = ${name}::text`;
  const running = sql`${all} where ${LIMITED_RUNNING} and ${counted}`;
  if (!known) return running;
  return sql`
    ${running} and locked_at >= ${known.at}::text::timestamptz
    union
    ${all} where id = ${anyOf(known.ids)} and '' || status = 'processing'`;
}

function openKeys(spec: Spec, request: UsageRequest, clock: SQL): SQL {
  const { spare, keys, each, terms, unlockedOnly, columns, resume } = request;
  const perKey = spec.limits?.perKey;
  const key = perKey && sql`turn.key`;
  const due = dueJobs(spec, {
    pending: key && pendingOf(key),
    starts: resume ? fromPositions(sql`turn.positions`) : headsOf(spec, key),
    each,
    terms,
    unlockedOnly,
    columns,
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
  const unpaused = sql`${pausedUntil(spec.tables, sql`(select pauses from whole)`, sql`turn.key`)} is null`;
  const hasRoom = sql`${perKey ? sql`${unpaused} and ${isUnder(perKey)}` : sql`true`} ${spare && sql`and (not used.ahead or ${isUnder(spare)})`}`;
  const counts = sql`(
    select jsonb_object_agg(limit_key, count) from (select limit_key, count(*) from running group by 1) as counts
  )`;
  const starts = sql`(select starts from ${spec.tables.jobLimits} where name = ${spec.name}::text and key = turn.key)`;

  return sql`
    select turn.key, used.running, used.ahead, used.starts, work.due
    from (${inTurn(spec, resume)}) as turn,
    lateral (
      select coalesce((${counts} ->> turn.key)::int, 0) as running,
        ${spare ? among(sql`turn.key`, sql`select limit_key from running where claimed_ahead`) : sql`false`} as ahead,
        ${perKey?.per ? starts : sql`null::jsonb`} as starts
      offset 0
    ) as used,
    lateral (select array(${due} limit ${each}::int) as due where ${hasRoom} offset 0) as work
    where cardinality(work.due) > 0
    limit (select ${keys}::int)`;
}

/** The keys after the one that was served last, and then those up to it. */
function inTurn(spec: Spec, resume: UsageRequest["resume"]): SQL {
  const last = sql`(select coalesce(last_key, '') from whole)`;
  if (resume) {
    const given = jsonb(
      resume.map(({ key, positions }) => ({ key, positions: asJson(positions) })),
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

function recentStarts(starts: SQL, limit: Limit, clock: SQL, aggregate: SQL): SQL {
  return sql`(
    select ${aggregate} from jsonb_array_elements(${starts}) as start
    where (start ->> 0)::float8 > ${clock} - ${limit.per}::float8
  )`;
}
