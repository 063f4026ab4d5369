// The two reads of a running job's row: what earlier runs have stored, and how its waits stand now.
import { type SQL, sql } from "drizzle-orm";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf, millis, textArray } from "../../db/params.js";
import type { Tables } from "../../schema/tables.js";
import type { Parked, StoredMessage, Wait } from "../../schema/types.js";
import { callHasEnded, childrenOf } from "./parking.js";
import { sharedRead } from "./shared.js";
import { ALL_STEPS } from "./spill.js";

/** Each is JSON. */
interface StoredRow {
  id: number;
  steps: string | null;
  waits: string | null;
}

/** It gives nothing for a locked row, so that a step whose reply was lost is never missed. */
export const readStored = sharedRead<number, StoredRow | undefined>(async (db, { tables }, ids) => {
  const rows = await execute<StoredRow>(
    db,
    sql`
      select id::float8, ${ALL_STEPS}::text as steps, dj_waits::text as waits
      from ${tables.jobs} where id = ${anyOf(ids)}
      for share skip locked`,
  );
  const byId = new Map(rows.map((row) => [row.id, row]));
  return ids.map((id) => byId.get(id));
});

/** How a job's waits stand. Times are milliseconds since 1970, by the database's clock. */
export interface Sight {
  now: number;
  waits: Map<string, Omit<Wait, "ids">>;
  /** The first message of each name that was asked for, in the order of the inbox. `data` is JSON. */
  messages: (StoredMessage & { data: string })[];
  /** For each call that has ended, when it did. That is read only if the job has other waits. */
  calls: Map<string, number>;
}

interface Question extends Parked {
  id: number;
  /** Of its waits. */
  names: string[];
}

type Seen = Pick<Sight, "now" | "messages"> & { waits: [string, Wait][]; calls: string[] };

/** It gives nothing for a job that is gone. */
export const look = sharedRead<Question, Sight | undefined>(async (db, { tables }, questions) => {
  const rows = await execute<{ json: string | null }>(db, lookAt(tables, questions));
  const sights: (Sight | undefined)[] = [];
  for (const [place, { id, names }] of questions.entries()) {
    const seen: Seen | null = JSON.parse(rows[place]?.json ?? "null");
    const competes = seen && seen.calls.length > 0 && names.length > 1;
    const times = competes ? await endsOfCalls(db, tables, id, seen.calls) : [];
    const calls = seen && new Map(seen.calls.map((name, at) => [name, times[at] ?? seen.now]));
    sights.push(seen && calls ? { ...seen, waits: new Map(seen.waits), calls } : undefined);
  }
  return sights;
});

function lookAt(tables: Tables, questions: Question[]): SQL {
  const asked = textArray(questions.map((question) => JSON.stringify(question)));
  return sql`
    select (
      select json_build_object(
        'now', ${millis(tables.now)},
        'waits', array(
          select json_build_array(key, value - 'ids') from jsonb_each(dj_waits) where asked -> 'names' ? key
        ),
        'messages', array(
          select message || jsonb_build_object('data', (message -> 'data')::text)
          from (
            select distinct on (message ->> 'name') message, n
            from jsonb_array_elements(dj_inbox) with ordinality as inbox(message, n)
            where asked -> 'messages' ? (message ->> 'name')
            order by message ->> 'name', n
          ) as first
          order by n
        ),
        'calls', array(
          select name from unnest(array(select jsonb_array_elements_text(asked -> 'calls'))) as call(name)
          where ${callHasEnded(tables, sql`job.id`, sql`call.name`)}
        )
      )::text
      from ${tables.jobs} as job where job.id = (asked ->> 'id')::bigint
    ) as json
    from unnest(${asked}::jsonb[]) with ordinality as question(asked, place)
    order by place`;
}

function endsOfCalls(
  db: Handle,
  tables: Tables,
  id: number,
  calls: string[],
): Promise<(number | null)[]> {
  const names = textArray(calls.map((name) => JSON.stringify(name)));
  const children = childrenOf(tables, sql`(select ${id}::bigint)`, sql`(call.name #>> '{}')`);
  return executeJson(
    db,
    sql`
      select json_agg((select ${millis(sql`max(finished_at)`)} ${children}) order by place)::text as json
      from unnest(${names}::jsonb[]) with ordinality as call(name, place)`,
  );
}
