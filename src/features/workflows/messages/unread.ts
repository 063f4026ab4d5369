// What becomes of the messages that a job has not received when it would complete. Those from `send` stay in their
// table, and are counted for the worker's log and the `completed` event. A message from `sendOrEnqueue` must be
// read, so the job restarts.
//
// A job that has never had a message pays nothing for this. The first send sets `mail` in the job's `dj_options`.
// The fence of a completion then passes the job over until the statements here have set `mail` to the lease's
// token. Its other values are:
//
//   "sent"       Set by `send`. The count is only for information, so it may miss a later send.
//   "collects"   Set by `sendOrEnqueue`, which updates the job's row unless it finds this value there.
//   "checking"   Set under FOR UPDATE, and so only while no send is open. The next statement therefore sees
//                every message, unless a later sender has put "collects" back. A park works the same way.
import { type SQL, sql } from "drizzle-orm";
import { fencedChange, runFenced } from "../../../core/settle/fence.js";
import { fail } from "../../../core/settle/settle.js";
import type { Consequences } from "../../../core/types.js";
import { execute } from "../../../db/execute.js";
import { builtOnce } from "../../../db/sql/built-once.js";
import { exactly } from "../../../db/sql/planner.js";
import { JobsError } from "../../../errors.js";
import type { Tables } from "../../../schema/tables.js";
import { failedWith, type HeldJob, type Outcome } from "../../../worker/held-job.js";
import type { BeforeCompletion } from "../../../worker/hooks.js";
import { restartWith } from "../restart.js";
import { claimedAs, MAIL } from "../storage/claimed.js";

export const MAY_COMPLETE: SQL = sql`(${MAIL} is null or ${MAIL} = job.lease_token::text)`;

const withMail = (value: SQL): SQL =>
  sql`dj_options = job.dj_options || jsonb_build_object('mail', ${value})`;

interface Checked {
  id: number;
  token: string;
  unread: number;
  mustRead: number;
  /**
   * True if the job has restarted for an unread message and has received none since, so that it would restart for
   * ever.
   */
  restartedInVain: boolean;
}

interface Checking {
  tables: Tables;
  jobs: HeldJob[];
}

const beginningCheck = builtOnce<Checking>((tables, input) => {
  const options = { andWhen: sql`${MAIL} = 'collects'`, excludesSharers: true };
  return fencedChange(tables, input.at("jobs"), { set: withMail(sql`'checking'`) }, options);
});

const checking = builtOnce<Checking>((tables, input) => {
  const { jobs, jobMessages, jobSteps } = tables;
  const unread = sql`from ${jobMessages} where ${exactly(sql`job_id`, sql`job.id`)} and child_id is null`;
  const mayGo = sql`${MAIL} <> 'collects' and not exists (select ${unread} and must_be_read)`;
  const checked = sql`checked as (
    select job.id, job.lease_token as token,
      (select count(*) ${unread}) as unread, (select count(*) ${unread} and must_be_read) as "mustRead",
      (select dj_options -> 'forUnread' = 'true' from ${jobs} where id = job.id) is true and not exists (
        select from ${jobSteps} where ${exactly(sql`job_id`, sql`job.id`)} and kind = 'receive' and value is not null
      ) as "restartedInVain"
    from changed as job
  )`;
  const set = withMail(sql`case when ${mayGo} then job.lease_token::text else ${MAIL} end`);
  const change = { set, after: [checked], rows: sql`checked` };
  return fencedChange(tables, input.at("jobs"), change, { andWhen: sql`${MAIL} is not null` });
});

export const checkUnread: BeforeCompletion = {
  applies: (job) => Boolean(job.wasPassedOver || claimedAs(job.row).mail),
  async write(db, tables, completions) {
    const jobs = completions.map(({ job }) => job);
    const collectors = jobs.filter(
      ({ row, wasPassedOver }) => wasPassedOver || claimedAs(row).mail !== "sent",
    );
    if (collectors.length > 0) await execute(db, beginningCheck({ tables, jobs: collectors }));
    const { rows } = await runFenced(db, checking({ tables, jobs }), jobs);

    const byLease = new Map((rows as Checked[]).map((row) => [`${row.id} ${row.token}`, row]));
    const outcomes = new Map<HeldJob, Outcome>();
    for (const job of jobs) {
      const found = byLease.get(`${job.id} ${job.token}`);
      if (found) job.unread = found.unread;
      if (found?.mustRead)
        outcomes.set(job, found.restartedInVain ? neverReceives(job) : restartWith());
    }

    const prepared: Consequences & { replaced: typeof outcomes } = {
      toClaim: [],
      toReview: [],
      replaced: new Map(),
    };
    for (const [kind, write] of [
      ["restart", restartWith().write],
      ["fail", fail],
    ] as const) {
      const some = [...outcomes].filter(([, outcome]) => outcome.kind === kind);
      if (some.length === 0) continue;
      const batch = some.map(([{ id, token }, outcome]) => ({ id, token, ...outcome }));
      const { accepted, toClaim, toReview } = await write(db, tables, batch as never[]);
      prepared.toClaim.push(...toClaim);
      prepared.toReview.push(...toReview);
      for (const [place, [job, outcome]] of some.entries())
        if (accepted[place]) prepared.replaced.set(job, outcome);
    }
    return prepared;
  },
};

function neverReceives(job: HeldJob): Outcome {
  const thrown = new JobsError(
    "INVALID_STEP",
    "The job restarted for a message from sendOrEnqueue(), and came to its end again without receiving any. Have its handler call job.receive() for that message, and retry it.",
  );
  return failedWith(job, { thrown, permanent: true });
}
