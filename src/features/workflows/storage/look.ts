// The read that tells a running job how its waits stand.
import { type SQL, sql } from "drizzle-orm";
import { execute, executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { builtOnce } from "../../../db/sql/built-once.js";
import { millis, textArray } from "../../../db/sql/params.js";
import type { Tables } from "../../../schema/tables.js";
import { NEVER, type Parked } from "../../../schema/types.js";
import { callHasEnded, childrenOf } from "../children/conditions.js";
import { sharedRead } from "./batching.js";
import { HAS_OLD_MESSAGES, moveOldMessages } from "./older-formats.js";
import { firstMessage } from "./parking.js";

/** Times are milliseconds since 1970, by the database's clock. */
export interface Sight {
  now: number;
  /** When each wait ends by itself, if it does, and the first such time that is still to come. */
  deadlines: Map<string, number>;
  nextDeadline: number;
  /** The first message for each `Want`, the oldest first. `data` is JSON. */
  messages: { want: string; id: number; name: string; data: string; sentAt: number }[];
  /** The JSON of the outcome that a `receive` has been given directly: see answer.ts. */
  answers: Map<string, string>;
  /** For each call that has ended, when it did. That is read only if the job has other waits. */
  calls: Map<string, number>;
}

/** A message's name, and what its data has to contain, if anything. */
export type Want = [name: string, match?: unknown];

interface Question extends Pick<Parked, "calls"> {
  id: number;
  /** Each is a `Want` as JSON. */
  wants?: string[] | undefined;
  waits: [name: string, nth: number][];
}

interface Seen extends Pick<Sight, "now" | "messages"> {
  deadlines: [name: string, until: number, answer: string | null][];
  calls: string[];
  hasOldMessages: boolean | null;
}

export const look = sharedRead<Question, Sight>(async (db, { tables }, questions) => {
  const read = async (): Promise<Seen[]> =>
    (await execute<{ json: string }>(db, lookAt({ tables, questions }))).map(({ json }) =>
      JSON.parse(json),
    );
  let rows = await read();
  const old = questions.filter((_, place) => rows[place]?.hasOldMessages).map(({ id }) => id);
  if (old.length > 0) {
    await moveOldMessages(db, tables, old);
    rows = await read();
  }

  const sights: Sight[] = [];
  for (const [place, { id, waits }] of questions.entries()) {
    const { now, messages, deadlines, calls, hasOldMessages } = rows[place] as Seen;
    const competes = calls.length > 0 && waits.length > 1;
    const times = competes ? await endsOfCalls(db, tables, id, calls) : [];
    sights.push({
      // While messages have yet to be moved, no wait may time out or take a later one. The park then finds them.
      now: hasOldMessages ? Math.min(now, ...deadlines.map(([, at]) => at - 1)) : now,
      messages: hasOldMessages ? [] : messages,
      answers: new Map(deadlines.flatMap(([name, , answer]) => (answer ? [[name, answer]] : []))),
      deadlines: new Map(deadlines.map(([name, until]) => [name, until])),
      nextDeadline: deadlines.reduce(
        (next, [, at]) => (at > now ? Math.min(next, at) : next),
        NEVER,
      ),
      calls: new Map(calls.map((name, at) => [name, times[at] ?? now])),
    });
  }
  return sights;
});

const lookAt = builtOnce<{ tables: Tables; questions: Question[] }>((tables, input) => {
  const asked = textArray(
    input.map(({ questions }) => questions.map((one) => JSON.stringify(one))),
  );
  const id = sql`(asked ->> 'id')::bigint`;
  const namesIn = (key: string): SQL =>
    sql`unnest(array(select jsonb_array_elements_text(asked -> ${key}::text))) as wanted(name)`;
  return sql`
    select json_build_object(
      'now', ${millis(tables.now)},
      'deadlines', array(
        select json_build_array(step.name, round(${millis(sql`step.until`)}), step.answer)
        from unnest(array(select jsonb_array_elements(asked -> 'waits'))) as wanted(wait),
        lateral (
          select name, until, case when status = 'open' then value::text end as answer from ${tables.jobSteps}
          where job_id = ${id} and name = wait ->> 0 and try = (wait ->> 1)::int and until is not null
          offset 0
        ) as step
      ),
      'messages', array(
        select json_build_object('want', wanted.name, 'id', id, 'name', first.name, 'data', data::text, 'sentAt', ${millis(sql`sent_at`)})
        from ${namesIn("wants")},
        lateral (${firstMessage(tables, id, sql`(wanted.name::jsonb ->> 0)`, sql`nullif(wanted.name::jsonb - 0, '[]')`)}) as first
        order by sent_at, id
      ),
      'calls', array(select name from ${namesIn("calls")} where ${callHasEnded(tables, id, sql`wanted.name`)}),
      'hasOldMessages', (select ${HAS_OLD_MESSAGES} from ${tables.jobs} as job where asked ? 'wants' and id = ${id})
    )::text as json
    from unnest(${asked}::jsonb[]) with ordinality as question(asked, place)
    order by place`;
});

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
