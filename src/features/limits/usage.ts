import { type SQL, sql } from "drizzle-orm";
import { pendingPriorities } from "../../core/priorities.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { NO_SORT } from "../../db/planner.js";
import { LIMITED_PENDING, LIMITED_RUNNING } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import type { Starts } from "../../schema/types.js";

/** At most `concurrency` at once, and `max` claims in any `per` milliseconds. */
export interface Limit {
  concurrency: number;
  max: number;
  per: number;
}

export interface Usage {
  running: number;
  starts: Starts | null;
}

export interface LimitState extends Usage {
  /** Changes with every claim of this name. */
  version: string;
  paused: boolean;
  /** The database's clock, in milliseconds since 1970. */
  now: number;
  /** Keys that have room and due jobs, in turn from the one after the last that was served. */
  keys: (Usage & { key: string; due: number })[] | null;
  /** For a name with no `keyLimit`: true if it has a due job. */
  due: boolean;
  /** True if some pending job has the empty key, and so is among no key's jobs yet. */
  unkeyed: boolean;
  /** When the first key that is at its rate gets room again. */
  opensAt: number | null;
}

/** Reads how much of its limits a name has used, and finds up to `size` keys that can go next. */
export async function readLimits(
  db: Handle,
  tables: Tables,
  name: string,
  perKey: Limit | undefined,
  size: number,
): Promise<LimitState> {
  const { jobs, jobLimits, now } = tables;
  const clock = sql`1000 * date_part('epoch', ${now})`;
  const state = await executeJson<LimitState | null>(
    db,
    sql`
      select coalesce((
        select json_build_object(
          'version', whole.xmin::text, 'paused', whole.paused, 'starts', whole.starts, 'now', ${clock},
          'running', (select count(*) from ${jobs} where ${LIMITED_RUNNING} and name = whole.name),
          'keys', next.keys,
          'due', ${perKey ? sql`false` : hasDue(tables)},
          'unkeyed', ${perKey ? hasUnkeyed(tables) : sql`false`},
          'opensAt', ${perKey?.per ? sql`case when next.keys is null then ${firstOpening(tables, perKey, clock)} end` : sql`null`}
        )::text
        from ${jobLimits} as whole,
        lateral (select ${perKey ? nextKeys(tables, perKey, size, clock) : sql`null`} as keys offset 0) as next
        where whole.name = ${name}::text and whole.key = ''
      ), 'null') as json`,
  );
  if (state) return state;

  await execute(
    db,
    sql`insert into ${jobLimits} (name, key) values (${name}::text, '') on conflict do nothing`,
  );
  return readLimits(db, tables, name, perKey, size);
}

function hasDue({ jobs, now }: Tables): SQL {
  const pending = sql`job.status = 'pending' and job.name = whole.name`;
  return sql`exists (
    select from (${pendingPriorities(jobs, pending)}) as level,
    lateral (
      select from ${jobs} as job, ${NO_SORT}
      where ${pending} and job.priority = level.priority and job.run_at <= ${now}
      order by job.run_at
      limit 1
    ) as job
  )`;
}

function hasUnkeyed({ jobs }: Tables): SQL {
  return sql`(
    select limit_key from ${jobs}, ${NO_SORT}
    where ${LIMITED_PENDING} and name = whole.name
    order by limit_key
    limit 1
  ) is not distinct from ''`;
}

// It hops from key to key in the index, so one key's backlog costs a single probe.
function nextKeys({ jobs, jobLimits, now }: Tables, limit: Limit, size: number, clock: SQL): SQL {
  const keysAfter = (start: SQL, end: SQL): SQL => sql`(
    with recursive hop(key, found) as (
      select ${start}, false
      union all
      select (
        select limit_key from ${jobs}, ${NO_SORT}
        where ${LIMITED_PENDING} and name = whole.name and limit_key > hop.key ${end}
        order by limit_key
        limit 1
      ), true
      from hop
      where hop.key is not null
    )
    select key from hop where found and key is not null
  )`;
  const last = sql`coalesce(whole.last_key, '')`;
  const ofKey = sql`${LIMITED_PENDING} and job.name = whole.name and job.limit_key = turn.key`;

  return sql`(
    select json_agg(open) from (
      select turn.key, used.running, used.starts, work.due
      from (${keysAfter(last, sql``)} union all ${keysAfter(sql`''`, sql`and limit_key <= ${last}`)}) as turn,
      lateral (
        select count(*) as running,
          (select starts from ${jobLimits} where name = whole.name and key = turn.key) as starts
        from ${jobs}
        where ${LIMITED_RUNNING} and name = whole.name and limit_key = turn.key
      ) as used,
      lateral (
        select count(*) as due from (
          select
          from (${pendingPriorities(jobs, ofKey)}) as level,
          lateral (
            select from ${jobs} as job, ${NO_SORT}
            where ${ofKey} and job.priority = level.priority and job.run_at <= ${now}
            order by job.run_at
            limit ${size}::int
          ) as due
          where used.running < ${limit.concurrency}::int
            and ${recentStarts(sql`used.starts`, limit, clock, sql`coalesce(sum((start ->> 1)::int), 0)`)} < ${limit.max}::int
          limit ${size}::int
        ) as due
      ) as work
      where work.due > 0
      limit ${size}::int
    ) as open
  )`;
}

function firstOpening({ jobLimits }: Tables, limit: Limit, clock: SQL): SQL {
  const opening = sql`case when sum((start ->> 1)::int) >= ${limit.max}::int
    then min((start ->> 0)::float8) + ${limit.per}::float8 end`;
  return sql`(
    select min(${recentStarts(sql`part.starts`, limit, clock, opening)})
    from ${jobLimits} as part
    where part.name = whole.name and part.key <> ''
  )`;
}

function recentStarts(starts: SQL, limit: Limit, clock: SQL, aggregate: SQL): SQL {
  return sql`(
    select ${aggregate} from jsonb_array_elements(${starts}) as start
    where (start ->> 0)::float8 > ${clock} - ${limit.per}::float8
  )`;
}
