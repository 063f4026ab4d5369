import { type SQL, sql } from "drizzle-orm";
import { execute } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import type { Tables } from "../schema/tables.js";
import { notifyEach } from "./notify.js";

// In the limits table, the row with the empty key stands for the whole name.

export async function setPaused(
  db: Handle,
  tables: Tables,
  name: string,
  paused: boolean,
): Promise<void> {
  await execute(
    db,
    sql`
      with changed as (
        insert into ${tables.jobLimits} (name, key, paused)
        values (${name}::text, '', ${paused}::boolean)
        on conflict (name, key) do update set paused = excluded.paused
        returning name
      )
      select ${notifyEach(tables, sql`changed`)}`,
  );
}

export function notPaused({ jobLimits }: Tables, name: SQL): SQL {
  return sql`(select paused from ${jobLimits} as whole where whole.name = ${name} and whole.key = '') is not true`;
}
