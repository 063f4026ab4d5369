// A look is the read that tells a running job how its waits stand: which deadlines have passed, which messages
// have come, and which calls have no unfinished child. A look locks nothing, so it may be out of date by the time
// the job parks. That loses no wake-up, because the park checks again: see parking.ts.
import { type SQL, sql } from "drizzle-orm";
import { execute, executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { builtOnce } from "../../../db/sql/built-once.js";
import { millis, textArray } from "../../../db/sql/params.js";
import type { Tables } from "../../../schema/tables.js";
import { NEVER } from "../../../schema/types.js";
import { callHasEnded, childrenOf } from "../children/conditions.js";
import { sharedRead } from "./batching.js";
import { HAS_OLD_MESSAGES, moveOldMessages } from "./older-formats.js";
import { firstMessage } from "./parking.js";

/** What a job is waiting for. */
export interface Question {
  id: number;
  /** The name and the `try` of each open wait. */
  waits: [name: string, nth: number][];
  /** The messages that those waits would take. Each is a `Want` as JSON. */
  wants?: string[] | undefined;
  /** The names of those that wait for children. */
  calls?: string[] | undefined;
  /** If the only wait is a `job.call`: the id of its child, whose result then comes with the answer. */
  child?: number | undefined;
}

/** A message's name, and what its data has to contain, if anything. */
export type Want = [name: string, match?: unknown];

/** The answer to a `Question`. Times are milliseconds since 1970, by the database's clock. */
export interface Sight {
  now: number;
  /** By name, the deadline of each wait that has one, and the first deadline that is still to come. */
  deadlines: Map<string, number>;
  nextDeadline: number;
  /** The first message for each `Want`, the oldest first. `data` is JSON. */
  messages: { want: string; id: number; name: string; data: string; sentAt: number }[];
  /** By name, the outcome as JSON of each `receive` that was answered directly: see messages/answer.ts. */
  answers: Map<string, string>;
  /** By name, when each call that has ended did so. For a job's only wait, the time is simply `now`. */
  calls: Map<string, number>;
  /** The question's `child`, if that has completed. `result` is JSON. */
  child?: { id: number; status: "completed"; result: string | null } | null;
}

/** The answer as the database gives it. */
export interface Seen extends Pick<Sight, "now" | "messages" | "child"> {
  deadlines: [name: string, until: number, answer: string | null][];
  calls: string[];
  /** True if the job has several waits and asks about calls, so that it can matter which ended first. */
  needsTimes: boolean;
  hasOldMessages: boolean | null;
}

export const look = sharedRead<Question, Sight>(async (db, { tables }, questions) => {
  const read = async (): Promise<Seen[]> =>
    (await execute<{ json: string }>(db, looking({ tables, questions }))).map(({ json }) =>
      JSON.parse(json),
    );
  let rows = await read();
  const old = questions.filter((_, place) => rows[place]?.hasOldMessages).map(({ id }) => id);
  if (old.length > 0) {
    await moveOldMessages(db, tables, old);
    rows = await read();
  }

  const sights: Sight[] = [];
  for (const [place, { id }] of questions.entries()) {
    const seen = rows[place] as Seen;
    const needsTimes = seen.needsTimes && seen.calls.length > 0;
    sights.push(sightFrom(seen, needsTimes ? await endsOfCalls(db, tables, id, seen.calls) : []));
  }
  return sights;
});

/** `endTimes` has the time at which each of `seen.calls` ended, if that matters. */
export function sightFrom(seen: Seen, endTimes: (number | null)[] = []): Sight {
  const { now, messages, deadlines, calls, child = null, hasOldMessages } = seen;
  return {
    // A locked row has kept messages of an earlier release from being moved. Until they are, no wait may time out
    // or take a later message. The park then finds the old ones, and makes the job due again.
    now: hasOldMessages ? Math.min(now, ...deadlines.map(([, at]) => at - 1)) : now,
    messages: hasOldMessages ? [] : messages,
    answers: new Map(deadlines.flatMap(([name, , answer]) => (answer ? [[name, answer]] : []))),
    deadlines: new Map(deadlines.map(([name, until]) => [name, until])),
    nextDeadline: deadlines.reduce((next, [, at]) => (at > now ? Math.min(next, at) : next), NEVER),
    calls: new Map(calls.map((name, place) => [name, endTimes[place] ?? now])),
    child,
  };
}

const looking = builtOnce<{ tables: Tables; questions: Question[] }>((tables, input) => {
  const texts = input.map(({ questions }) => questions.map((one) => JSON.stringify(one)));
  const hasOldMessages = sql`(
    select ${HAS_OLD_MESSAGES} from ${tables.jobs} as job where id = (asked ->> 'id')::bigint
  )`;
  return sql`
    select ${answerTo(tables, sql`asked`, hasOldMessages)}::text as json
    from unnest(${textArray(texts)}::jsonb[]) with ordinality as question(asked, place)
    order by place`;
});

/** The `Seen` for a `Question`, both as JSON. */
export function answerTo(tables: Tables, asked: SQL, hasOldMessages: SQL): SQL {
  const id = sql`(${asked} ->> 'id')::bigint`;
  const namesIn = (key: SQL): SQL =>
    sql`unnest(array(select jsonb_array_elements_text(${asked} -> ${key}))) as wanted(name)`;
  return sql`json_build_object(
    'now', ${millis(tables.now)},
    'deadlines', array(
      select json_build_array(step.name, round(${millis(sql`step.until`)}), step.answer)
      from unnest(array(select jsonb_array_elements(${asked} -> 'waits'))) as wanted(wait),
      lateral (
        select name, until, case when status = 'open' then value::text end as answer from ${tables.jobSteps}
        where job_id = ${id} and name = wait ->> 0 and try = (wait ->> 1)::int and until is not null
        offset 0
      ) as step
    ),
    'messages', array(
      select json_build_object(
        'want', wanted.name, 'id', first.id, 'name', first.name, 'data', data::text, 'sentAt', ${millis(sql`sent_at`)}
      )
      from ${namesIn(sql`'wants'`)},
      lateral (${firstMessage(tables, id, sql`(wanted.name::jsonb ->> 0)`, sql`nullif(wanted.name::jsonb - 0, '[]')`)}) as first
      order by sent_at, first.id
    ),
    'calls', array(select name from ${namesIn(sql`'calls'`)} where ${callHasEnded(tables, id, sql`wanted.name`)}),
    'needsTimes', ${asked} ? 'calls' and jsonb_array_length(${asked} -> 'waits') > 1,
    'child', case when ${asked} ? 'child' then (
      select json_build_object('id', id, 'status', status, 'result', result::text) from ${tables.jobs}
      where id = (${asked} ->> 'child')::bigint and status || '' = 'completed'
    ) end,
    'hasOldMessages', case when ${asked} ? 'wants' then ${hasOldMessages} end
  )`;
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
