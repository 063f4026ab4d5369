// A job that wakes from a park needs its step log and the state of its waits before its handler can go on. The
// claim reads both, which saves two round trips. For that, the park leaves its question (see look.ts) in
// `dj_options`, and the next claim answers it.
//
// This is only a shortcut. The run reads for itself if the answer is large, if the name's claims are not plain
// ones, or if the handler now waits for something else. The extra column makes a claim slower and has it lock two
// more tables, so a name's claims include it only once this process has seen a job of that name wait.
import { type SQL, sql } from "drizzle-orm";
import type { Spec } from "../../../core/hooks.js";
import type { ClaimedRow } from "../../../core/types.js";
import { exactly, NO_SORT } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";
import type { StoredOptions } from "../../../schema/types.js";
import type { Log } from "../engine/log.js";
import { ENTRY, entryFrom, LOG_HEAD, type LogHead, type StoredLog } from "./log-table.js";
import { answerTo, type Question, type Seen, type Sight, sightFrom } from "./look.js";
import { HAS_OLD_MESSAGES } from "./older-formats.js";

// One claim can take 2,000 jobs, so these bound what it reads and returns for each.
const MAX_ENTRIES = 32;
const MAX_CHARACTERS = 16_384;
const MAX_QUESTION = 1_000;

const columnOf = new WeakMap<Spec, { now: SQL; column: SQL } | undefined>();

/** Has this name's claims read ahead from now on. */
export function expectWakeUps(spec: Spec): void {
  if (!columnOf.has(spec)) columnOf.set(spec, undefined);
}

export function readAheadColumn(spec: Spec): SQL | undefined {
  if (!columnOf.has(spec)) return undefined;
  // The test helpers replace the clock, which is part of the column's text.
  const { tables } = spec;
  if (columnOf.get(spec)?.now !== tables.now)
    columnOf.set(spec, { now: tables.now, column: readingAhead(tables) });
  return columnOf.get(spec)?.column;
}

/** What a park stores in order to have the next claim answer this question. */
export function readAheadRequest(question: Question, log: Log): StoredOptions["readAhead"] {
  const text = JSON.stringify(question);
  const withLog = log.entries.length <= MAX_ENTRIES && log.size < MAX_CHARACTERS / 2;
  return text.length <= MAX_QUESTION ? { question: text, withLog } : undefined;
}

function readingAhead(tables: Tables): SQL {
  const request = sql`(job.dj_options -> 'readAhead')`;
  // The request may be from a park long ago, so the log may have grown. One entry too many shows that.
  const entries = sql`array(
    select json_build_array(${ENTRY}, value::text) from ${tables.jobSteps}, ${NO_SORT}
    where ${exactly(sql`job_id`, sql`job.id`)}
    order by job_id, name, try
    limit ${MAX_ENTRIES + 1}::int
  )`;
  return sql`case when ${request} is not null then (
    select case when octet_length(answer) <= ${MAX_CHARACTERS}::int then answer end
    from (
      select json_build_object(
        'head', ${LOG_HEAD}, 'entries', case when (${request} -> 'withLog')::boolean then ${entries} end,
        'question', ${request} ->> 'question', 'seen', ${answerTo(tables, sql`asked`, HAS_OLD_MESSAGES)}
      )::text as answer
      from (select (${request} ->> 'question')::jsonb as asked offset 0) as question
      offset 0
    ) as read
  ) end as ahead`;
}

interface Answer {
  head: LogHead;
  entries: [entry: object, value: string | null][] | null;
  question: string;
  seen: Seen;
}

/** What the claim has read. Each part is missing if the run has to read it for itself. */
export interface ReadAhead {
  log?: StoredLog | undefined;
  look?: { question: string; sight: Sight } | undefined;
}

/** Takes the answer out of the claim's row, so that the row does not keep it in memory. */
export function takeReadAhead(row: ClaimedRow & { ahead?: string | null }): ReadAhead {
  if (!row.ahead) return {};
  const { head, entries, question, seen }: Answer = JSON.parse(row.ahead);
  row.ahead = null;
  if (head.hasOldSteps) return {};
  const sight = sightFrom(seen);
  const isWhole = entries !== null && entries.length <= MAX_ENTRIES;
  return {
    log: isWhole
      ? { ...head, entries: entries.map(([entry, value]) => entryFrom(entry, value)) }
      : undefined,
    look: seen.hasOldMessages || seen.needsTimes ? undefined : { question, sight },
  };
}
