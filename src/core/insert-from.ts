import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { HOLDS_UNIQUE_KEY } from "../schema/indexes.js";
import type { Tables } from "../schema/tables.js";
import { numbered } from "./insert.js";
import { announce, REVIEW_MARKS } from "./notify.js";

export interface JobsFromQuery {
  name: string;
  /** A FROM item. */
  source: SQL;
  /** An expression over `source` for each column, by its SQL name. */
  values: Map<string, SQL>;
}

/** Inserts one job for each row of a query, but for duplicates, and gives their number. */
export function insertFrom(
  db: Handle,
  tables: Tables,
  { name, source, values }: JobsFromQuery,
): Promise<number> {
  const { jobs, now } = tables;
  const uniqueKey = values.get("unique_key");
  const all = uniqueKey ? new Map(values).set("id", sql`source.job_id`) : values;
  const insertion = sql`
    insert into ${jobs} (name, ${sql.join(
      [...all.keys()].map((key) => sql.identifier(key)),
      sql`, `,
    )})
    select ${name}::text, ${sql.join([...all.values()], sql`, `)}`;

  const inserted = uniqueKey
    ? sql`
      expired as (
        update ${jobs} set unique_key = null
        where ${HOLDS_UNIQUE_KEY} and name = ${name}::text and throttled_until <= ${now}
        returning 1
      ),
      inserted as (
        ${insertion} from (${numbered(jobs, source)}) as source
        where (select count(*) from expired) >= 0
        order by ${uniqueKey}, source.job_id
        on conflict (name, unique_key) where ${HOLDS_UNIQUE_KEY} do nothing
        returning 1
      )`
    : sql`inserted as (${insertion} from ${source} returning 1)`;

  const marks = values.has("fifo_key") ? sql`, ${announce(tables, REVIEW_MARKS)}` : undefined;
  return executeJson(
    db,
    sql`with ${inserted} select count(*)::text as json, ${announce(tables, name)} ${marks} from inserted`,
  );
}
