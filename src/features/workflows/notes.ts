// What handlers store in their jobs' rows while they run.
import { type SQL, sql } from "drizzle-orm";
import { type FenceOptions, perJob, throughFence, type Written } from "../../core/fence.js";
import type { TablesAndFeatures } from "../../core/seams.js";
import type { Handle } from "../../db/handle.js";
import { millis } from "../../db/params.js";
import type { HeldJob } from "../../worker/held-job.js";
import { BATCH_CHARACTERS } from "../../worker/prefetch.js";
import { shared } from "./shared.js";
import { ALL_STEPS } from "./spill.js";

/** Progress of fewer characters than this is sure to be written quickly. */
const BRIEF = 64_000;

export interface Note {
  job: HeldJob;
  column: "progress" | "steps" | "recent" | "waits";
  /** The progress, or a step or wait as a member of a JSON object: `"name":{…}`. */
  json: string;
  /** The id of the message that this step takes out of the job's inbox. */
  takes?: string | undefined;
}

/** Writes notes of one column. `accepted` has an entry for each note. `alone` is outside any transaction. */
export async function writeNotes(
  db: Handle,
  tables: TablesAndFeatures,
  notes: Note[],
  options: FenceOptions & { alone?: boolean } = {},
): Promise<Written> {
  const { column } = notes[0] as Note;
  const byJob = new Map<HeldJob, Note[]>();
  for (const note of notes) byJob.get(note.job)?.push(note) ?? byJob.set(note.job, [note]);
  const jobs = [...byJob.keys()];
  const value = perJob(jobs, (job) => {
    const texts = (byJob.get(job) as Note[]).map(({ json }) => json);
    return column === "progress" ? texts.at(-1) : `{${texts.join(",")}}`;
  });
  const hasty = column === "progress" && options.alone;
  let set = setting(tables, column, hasty ? unflushed(value) : value);
  if (notes.some(({ takes }) => takes)) {
    const taken = perJob(jobs, (job) =>
      JSON.stringify(byJob.get(job)?.flatMap(({ takes }) => takes ?? [])),
    );
    set = sql`${set}, dj_inbox = ${inboxWithout(taken)}`;
  }
  const written = await throughFence(db, tables, jobs, { set }, options);
  const passed = new Set(jobs.filter((_, place) => written.accepted[place]));
  return { ...written, accepted: notes.map(({ job }) => passed.has(job)) };
}

// Progress is not worth a wait for the disk. If Postgres crashes, it goes back by a moment.
function unflushed(value: SQL): SQL {
  return sql`case when (select set_config('synchronous_commit', 'off', true)) is not null then ${value} end`;
}

function inboxWithout(ids: SQL): SQL {
  return sql`(
    select jsonb_agg(message order by n)
    from jsonb_array_elements(dj_inbox) with ordinality as kept(message, n)
    where not ${ids} ? (message ->> 'id')
  )`;
}

/** A wait's `for` becomes its `until`. One that is written twice keeps its first times. */
function opening(now: SQL, waits: SQL): SQL {
  const since = sql`floor(${millis(now)})`;
  const times = sql`jsonb_build_object('since', ${since}, 'until', ${since} + (wait.value ->> 'for')::float8)`;
  return sql`steps = coalesce(steps, '{}'), dj_waits = (
    select jsonb_object_agg(key, wait.value - 'for' || jsonb_strip_nulls(${times})) from jsonb_each(${waits}) as wait
  ) || coalesce(dj_waits, '{}')`;
}

function setting({ now }: TablesAndFeatures, column: Note["column"], value: SQL): SQL {
  if (column === "progress") return sql`progress = ${value}`;
  if (column === "waits") return opening(now, value);
  const added = sql`(
    select jsonb_object_agg(key, step.value || jsonb_build_object('finishedAt', ${now}))
    from jsonb_each(${value}) as step
  )`;
  // `steps` may still be empty, if the step that was to fill it has failed.
  return column === "recent"
    ? sql`dj_recent_steps = coalesce(dj_recent_steps, '{}') || ${added}, steps = coalesce(steps, '{}')`
    : sql`steps = coalesce(${ALL_STEPS}, '{}') || ${added}, dj_recent_steps = null`;
}

/** Stores one note. It gives false if the job's row was locked, or its lease is gone. */
export const storeNote = shared<Note, boolean>({
  run: async (db, { tables }, notes, alone) =>
    (await writeNotes(db, tables, notes, { alone })).accepted,
  joining({ column }) {
    let characters = 0;
    return (note) => {
      if (note.column !== column || characters >= BATCH_CHARACTERS) return false;
      characters += note.json.length;
      return true;
    };
  },
  isBrief: (notes) =>
    notes[0]?.column === "progress" &&
    notes.reduce((sum, { json }) => sum + json.length, 0) < BRIEF,
});
