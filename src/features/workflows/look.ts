import { sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, millis } from "../../db/params.js";
import type { Tables } from "../../schema/tables.js";
import type { Parked, StoredMessage, Wait } from "../../schema/types.js";
import { callHasEnded, childrenOf } from "./parking.js";

/** How a job's waits stand. Times are milliseconds since 1970, by the database's clock. */
export interface Sight {
  now: number;
  waits: Map<string, Omit<Wait, "ids">>;
  /** The first message of each name that was asked for, in the order of the inbox. `data` is JSON. */
  messages: (StoredMessage & { data: string })[];
  /** When the last child finished, for each call that has ended. */
  calls: Map<string, number>;
}

/** It gives nothing if the job is gone. */
export async function look(
  db: Handle,
  tables: Tables,
  id: number,
  names: string[],
  { messages, calls }: Parked,
): Promise<Sight | undefined> {
  const now = millis(tables.now);
  const each = (texts: string[]) => sql`jsonb_array_elements_text(${jsonb(texts)}) as given(name)`;
  const firstMessages = sql`
    select message || jsonb_build_object('data', (message -> 'data')::text)
    from (
      select distinct on (message ->> 'name') message, n
      from jsonb_array_elements(dj_inbox) with ordinality as inbox(message, n)
      where ${jsonb(messages ?? [])} ? (message ->> 'name')
      order by message ->> 'name', n
    ) as first
    order by n`;
  const endedCalls = sql`
    select json_build_array(call.name, coalesce(
      (select ${millis(sql`max(finished_at)`)} ${childrenOf(tables, sql`job.id`, sql`call.name`)}), ${now}
    ))
    from unnest(array(select name from ${each(calls ?? [])})) as call(name)
    where ${callHasEnded(tables, sql`job.id`, sql`call.name`)}`;

  const found = await executeJson<(Sight & Record<"waits" | "calls", [string, never][]>) | null>(
    db,
    sql`
      select coalesce((
        select json_build_object(
          'now', ${now},
          'waits', array(
            select json_build_array(key, value - 'ids') from jsonb_each(dj_waits) where ${jsonb(names)} ? key
          ),
          'messages', ${messages ? sql`array(${firstMessages})` : sql`'[]'::json`},
          'calls', ${calls ? sql`array(${endedCalls})` : sql`'[]'::json`}
        )::text
        from ${tables.jobs} as job where id = ${id}::bigint
      ), 'null') as json`,
  );
  return found ? { ...found, waits: new Map(found.waits), calls: new Map(found.calls) } : undefined;
}
