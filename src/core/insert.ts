import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { execute, executeJson, executeOften } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { array, jsonb, lines, plus } from "../db/params.js";
import { HOLDS_UNIQUE_KEY } from "../schema/indexes.js";
import { REAL_CLOCK, type Tables } from "../schema/tables.js";
import { announce, REVIEW_MARKS } from "./notify.js";

/** One job's columns by their SQL names. Those with a `$` are milliseconds from now. */
export interface JobRow {
  priority?: number;
  max_attempts?: number;
  run_at?: string;
  $delay?: number;
  unique_key?: string;
  debounced?: true;
  $throttle?: number;
  limit_key?: string;
  status?: "waiting";
  fifo_key?: string;
  block_on_failure?: true;
  depends_on?: number[];
  blocked_by?: number;
  to_review?: "parents" | "line" | undefined;
  tick_at?: string;
  trace_context?: Record<string, string>;
  /** For a gate to test. */
  $gate?: string;
}

export interface NewJobs {
  name: string;
  /** JSON for each job. */
  payloads: string[];
  /** For each job, with the app's columns added. No two have the same `unique_key`. */
  rows: JobRow[];
  /** The app's columns that some job fills. `fallback` serves a job that gives no value. */
  links: { name: string; fallback: SQL | undefined }[];
  /** A statement that runs with the insert. Only jobs whose `$gate` it returns are inserted. */
  gate?: SQL | undefined;
}

export interface Inserted {
  /** The ids of the jobs with no `uniqueKey`, in order. */
  ids: number[] | null;
  keyed?: [key: string, id: number, duplicate: boolean][] | null;
  /** Parents that do not exist. If there is one, nothing was inserted. */
  unknown?: number[];
}

/** Inserts any number of jobs of one name. A feature that no job uses is not in the statement. */
export async function insert(db: Handle, tables: Tables, batch: NewJobs): Promise<Inserted> {
  const { jobs, now } = tables;
  const { name, rows, links, gate } = batch;
  const used = new Set<string>();
  for (const row of rows) for (const key in row) used.add(key);
  const alone = rows.length === 1 && !gate && !used.has("depends_on") && !used.has("unique_key");
  if (alone && used.size === 0 && links.length === 0 && tables.begun === REAL_CLOCK.begun) {
    const bare = sql`insert into ${jobs} (name, payload) values (${name}, ${batch.payloads[0]}::text::jsonb)`;
    return insertOne(executeOften, db, bare, announce(tables, name));
  }

  const input = inputOf(jobs, batch, used);
  const values = columnValues(tables, batch, input, used);
  const columns = list([...values.keys()].map((key) => sql`${sql.identifier(key)}`));
  const insertion = sql`
    insert into ${jobs} as job (${columns}) select ${list([...values.values()])} ${input.from}`;
  const news = list([
    ...(rows.some((row) => !row.status) ? [announce(tables, name)] : []),
    ...(used.has("status") ? [announce(tables, REVIEW_MARKS)] : []),
  ]);

  // A default goes as a parameter of its column's type, which a migration can change or drop.
  const hasDefaults = links.some((link) => link.fallback);
  if (alone) return insertOne(hasDefaults ? execute : executeOften, db, insertion, news);

  const before: SQL[] = [];
  const conditions: SQL[] = [sql`true`];
  const answer = [sql`'ids', json_agg(id order by id) filter (where key is null)`];

  if (gate) {
    before.push(sql`gate(key) as (${gate}),`);
    conditions.push(sql`${input.columns} ->> '$gate' in (select key from gate)`);
  }
  if (used.has("depends_on")) {
    // The lock is a foreign key's: it keeps retention off the parents, and does not hold them up.
    const parents = array("bigint", [...new Set(rows.flatMap((row) => row.depends_on ?? []))]);
    before.push(sql`missing(id) as materialized (
      select unnest(${parents})
      except
      (select id from (select id from ${jobs} where id = any(${parents}::bigint[]) for key share) as parent)
    ),`);
    conditions.push(sql`not exists (select from missing)`);
    answer.push(sql`'unknown', array(select id from missing order by id limit 5)`);
  }
  if (used.has("unique_key")) {
    // A job whose throttle has run out lets go of the key. The count makes that happen first.
    const keys = lines(
      rows.flatMap((row) => (row.unique_key ? JSON.stringify(row.unique_key) : [])),
    );
    before.push(sql`expired as (
      update ${jobs} set unique_key = null
      where ${HOLDS_UNIQUE_KEY} and name = ${name}::text and throttled_until <= ${now}
        and unique_key = any(array(select unnest(${keys}::jsonb[]) #>> '{}'))
      returning 1
    ),`);
    conditions.push(sql`(select count(*) from expired) >= 0`);
    answer.push(
      sql`'keyed', json_agg(json_build_array(key, id, duplicate)) filter (where key is not null)`,
    );
  }

  return executeJson(
    db,
    sql`
      with ${sql.join(before)} inserted as (
        ${insertion}
        where ${sql.join(conditions, sql` and `)}
        ${input.order}
        ${used.has("unique_key") ? onDuplicate(used, [...values.keys()]) : sql`returning id, null as key`}
      )
      select json_build_object(${list(answer)})::text as json, ${news} from inserted`,
  );
}

/** The usual enqueue, which sits in the app's own transaction. */
async function insertOne(
  run: typeof execute,
  db: Handle,
  insertion: SQL,
  news: SQL,
): Promise<Inserted> {
  const inserted = await run<{ id: number }>(
    db,
    sql`${insertion} returning id::float8, pg_backend_pid() as backend, ${news}`,
  );
  return { ids: inserted.map(({ id }) => id) };
}

/** A job's payload and its `JobRow` as jsonb, and the FROM clause that they need. */
interface Input {
  payload: SQL;
  columns: SQL;
  from: SQL | undefined;
  order?: SQL;
  id?: SQL;
}

function inputOf(jobs: PgTable, { payloads, rows }: NewJobs, used: Set<string>): Input {
  // `jsonb_populate_record` reads each value as its column's own type, whatever the app chose.
  const given = (columns: SQL): SQL =>
    sql`jsonb_populate_record(null::${jobs}, ${columns}) as given`;
  const first = jsonb(rows[0]);
  if (rows.length === 1) {
    const from = used.size > 0 ? sql`from ${given(first)}` : undefined;
    return { payload: sql`${payloads[0]}::text::jsonb`, columns: first, from };
  }

  const payload = sql`input.payload`;
  const order = sql`order by input.n`;
  const texts = used.size > 0 ? rows.map((row) => JSON.stringify(row)) : [];
  if (texts.every((text) => text === texts[0])) {
    const from = sql`from unnest(${lines(payloads)}::jsonb[]) with ordinality as input(payload, n)
      ${used.size > 0 ? sql`, ${given(first)}` : undefined}`;
    return { payload, columns: first, from, order };
  }
  const columns = sql`input.columns`;
  const input = sql`unnest(${lines(payloads)}::jsonb[], ${lines(texts)}::jsonb[])
    with ordinality as input(payload, columns, n)`;
  if (!used.has("unique_key"))
    return { payload, columns, from: sql`from ${input}, ${given(columns)}`, order };

  const from = sql`from (${numbered(jobs, input)}) as input, ${given(columns)}`;
  return { payload, columns, from, order: sql`order by given.unique_key`, id: sql`input.job_id` };
}

/**
 * Gives each row of `source` its `job_id`, in order. The rows can then be inserted in the order
 * of their `uniqueKey`s, so that two calls with the same keys cannot deadlock.
 */
export function numbered(jobs: PgTable, source: SQL): SQL {
  const sequence = sql`(select pg_get_serial_sequence(pg_typeof(null::${jobs})::text, 'id')::regclass)`;
  return sql`select *, nextval(${sequence}) as job_id from ${source} offset 0`;
}

const NOT_NULL_DEFAULTS: Record<string, SQL> = {
  priority: sql`0`,
  status: sql`'pending'`,
  debounced: sql`false`,
  block_on_failure: sql`false`,
};

function columnValues(
  { now, begun }: Tables,
  batch: NewJobs,
  input: Input,
  used: Set<string>,
): Map<string, SQL> {
  const fromNow = (key: string): SQL => plus(now, sql`(${input.columns} ->> ${key}::text)`);
  const fallbacks = new Map(batch.links.map((link) => [link.name, link.fallback]));
  const values = new Map<string, SQL>([
    ["name", sql`${batch.name}::text`],
    ["payload", input.payload],
    ["created_at", begun],
  ]);

  if (input.id) values.set("id", input.id);
  for (const key of used) {
    if (key.startsWith("$")) continue;
    const given = sql`given.${sql.identifier(key)}`;
    const fallback = fallbacks.has(key) ? fallbacks.get(key) : NOT_NULL_DEFAULTS[key];
    values.set(
      key,
      fallback
        ? sql`case when ${input.columns} ? ${key}::text then ${given} else ${fallback} end`
        : given,
    );
  }
  for (const [key, fallback] of fallbacks)
    if (fallback && !values.has(key)) values.set(key, fallback);

  const runAt = [values.get("run_at"), used.has("$delay") ? fromNow("$delay") : undefined, begun];
  values.set("run_at", sql`coalesce(${list(runAt.filter((time) => time !== undefined))})`);
  if (used.has("$throttle")) values.set("throttled_until", fromNow("$throttle"));
  return values;
}

/** What a debounced call leaves as the first call set it. */
const KEPT_BY_DEBOUNCE =
  /^(id|name|created_at|unique_key|debounced|throttled_until|status|fifo_key|block_on_failure|depends_on|blocked_by|to_review)$/;

// An update even when there is nothing to change: DO NOTHING would return no id in a race. Its
// lock also keeps a pending twin from starting before the caller's own changes are committed.
function onDuplicate(used: Set<string>, columns: string[]): SQL {
  const replaced = used.has("debounced")
    ? columns.filter((key) => !KEPT_BY_DEBOUNCE.test(key))
    : [];
  const changes = replaced.map((key) => {
    const column = sql.identifier(key);
    return sql`${column} = case when job.debounced and excluded.debounced
      then excluded.${column} else job.${column} end`;
  });
  return sql`
    on conflict (name, unique_key) where ${HOLDS_UNIQUE_KEY}
    do update set ${list([sql`unique_key = job.unique_key`, ...changes])}
    returning id, unique_key as key, xmax <> 0 as duplicate`;
}

function list(items: SQL[]): SQL {
  return sql.join(items, sql`, `);
}
