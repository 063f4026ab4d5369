// `queue.cancel`. A cancel changes a job's status, which makes the fence refuse every later write by its worker.
// It also spreads to the children that the job has called.
//
// If the job has an `onCancelled`, the same statement inserts that follow-up job. The insert needs a grant and
// takes time to plan, so a process that has no such definition leaves it out. If its statement meets a job that
// needs a follow-up job anyway, it locks that job and sets it aside for a second statement that has the insert.
import { type SQL, sql } from "drizzle-orm";
import { sleep } from "../../db/deadline.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { isLockTimeout } from "../../db/query-error.js";
import { LOCKED_RETRY, type OnLock } from "../../db/sql/locks.js";
import { anyHolds, anyOf, array, millis } from "../../db/sql/params.js";
import {
  afterCancelOf,
  fromFeatures,
  mayHaveChildren,
  spreadsTo,
  type TablesAndFeatures,
} from "../hooks.js";
import { CHECK_LEASES, notifyEach, REVIEW_MARKS } from "../notify.js";
import { markOn } from "../review/marks.js";
import { isInTransaction } from "../settle/settle.js";

export function cancellable(tables: TablesAndFeatures): SQL {
  const unfinished = sql`status in ('pending', 'processing', 'waiting')`;
  const others = fromFeatures(tables, (feature) => feature.cancellable);
  return anyHolds([unfinished, ...others]);
}

export interface CancelOptions {
  /** With "skip", a locked row makes the first statement throw a lock timeout, and the caller tries again. */
  onLock?: OnLock;
  /**
   * True to leave a follow-up job alone if the condition also matches the job that it follows, as when a cancel is
   * repeated.
   */
  sparesFollowUps?: boolean;
}

interface Cancelled {
  count: number;
  callers: number[];
  /** The matching jobs that were set aside for the next statement, and whether any of their children was. */
  setAside: number[];
  childSetAside: boolean;
}

/** Cancels the jobs that match and their children, and gives the number of those that matched. */
export async function cancel(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
  { onLock = "wait", sparesFollowUps = false }: CancelOptions = {},
): Promise<number> {
  const { isDefined, isFollowUp } = afterCancelOf(tables);
  const statements = new Statements(db, tables, isDefined(tables));
  const first = await statements.cancel(
    condition,
    sparesFollowUps ? isFollowUp : undefined,
    onLock,
  );
  let { count, callers } = first;
  if (first.setAside.length > 0) {
    const isSpared = sparesFollowUps
      ? sql`${isFollowUp} and ${parentMatches(tables, condition)}`
      : sql`false`;
    const rest = await statements.cancel(sql`id = ${anyOf(first.setAside)} and not (${isSpared})`);
    count += rest.count;
    callers = [...callers, ...rest.callers];
  }

  // A job may have committed new children while the statement waited for its row.
  while (callers.length > 0) {
    const known = new Set(callers);
    const next = await statements.spreadFrom(callers);
    callers = next.callers.filter((id) => next.childSetAside || !known.has(id));
  }
  return count;
}

function parentMatches(tables: TablesAndFeatures, condition: SQL): SQL {
  const { jobs } = tables;
  return sql`(
    select true from (select ${afterCancelOf(tables).followed} as dj_parent) as dj_follower,
    lateral (select from ${jobs} where id = dj_parent and coalesce((${condition}), false)) as dj_matched
  ) is not null`;
}

/** The statements of one cancel. */
class Statements {
  readonly #db: Handle;
  readonly #tables: TablesAndFeatures;
  #inserts: boolean;
  #isInTransaction: Promise<boolean> | undefined;

  constructor(db: Handle, tables: TablesAndFeatures, inserts: boolean) {
    this.#db = db;
    this.#tables = tables;
    this.#inserts = inserts;
  }

  /** Cancels the jobs that match, but only locks and sets aside those of which `setsAside` is true. */
  cancel(condition: SQL, setsAside?: SQL, onLock: OnLock = "wait"): Promise<Cancelled> {
    return this.#run(this.#update(condition, setsAside), onLock);
  }

  spreadFrom(callers: number[]): Promise<Cancelled> {
    const earlier = sql`
      select id, null::uuid as lease_token, null::text as to_review, true as done, true as calls
        ${this.#inserts ? sql`, null::${this.#tables.jobs} as followed` : undefined}
      from unnest(${array("bigint", callers)}) as earlier(id)`;
    return this.#run(earlier, "wait");
  }

  // The token stays, so that a worker that is running the job can tell a cancel from a lost lease. A follow-up job
  // is made from the row that the update returns, since the statement's snapshot may have an older payload.
  #update(condition: SQL, setsAside: SQL = sql`false`): SQL {
    const tables = this.#tables;
    const { jobs, now } = tables;
    const hasFollowUp = afterCancelOf(tables).hasFollowUp(tables);
    const stays = this.#inserts ? setsAside : sql`(${setsAside} or ${hasFollowUp})`;
    const done = sql`status = 'cancelled'`;
    const followed = sql`case when ${done} and ${hasFollowUp} then row(${jobs}.*)::${jobs} end`;
    return sql`
      update ${jobs}
      set status = case when ${stays} then status else 'cancelled' end,
          finished_at = case when ${stays} then finished_at else ${now} end,
          locked_until = case when ${stays} then locked_until end,
          to_review = case when ${stays} then to_review else ${markOn(tables, "giveUp")} end
      where (${condition}) and ${cancellable(tables)}
      returning id, lease_token, to_review, ${done} as done, ${done} and (${mayHaveChildren(tables)}) as calls
        ${this.#inserts ? sql`, ${followed} as followed` : undefined}`;
  }

  async #run(first: SQL, onLock: OnLock): Promise<Cancelled> {
    const run = (onLockedLink: OnLock): Promise<Cancelled> =>
      executeJson(this.#db, this.#statement(first, onLockedLink));
    let cancelled: Cancelled;
    if (!this.#inserts || onLock === "skip") cancelled = await run("skip");
    else {
      this.#isInTransaction ??= isInTransaction(this.#db);
      cancelled = await ((await this.#isInTransaction)
        ? run("wait")
        : givingWay(this.#db, () => run("skip")));
    }
    this.#inserts ||= cancelled.setAside.length > 0 || cancelled.childSetAside;
    return cancelled;
  }

  #statement(first: SQL, onLockedLink: OnLock): SQL {
    const tables = this.#tables;
    const ended = sql`select (followed).* from cancelled where (followed).id is not null`;
    const insert = this.#inserts
      ? afterCancelOf(tables).insert(this.#db, tables, ended, onLockedLink)
      : undefined;
    return sql`
      with first as (${first}),
      spread as (${this.#update(spreadsTo(tables, "cancel", sql`first`))}),
      cancelled as (select * from first where done union all select * from spread where done),
      ${insert && sql`follow_ups as (${insert}),`}
      news as (
        select ${CHECK_LEASES}::text as name from cancelled where lease_token is not null
        union all
        select ${REVIEW_MARKS}::text from cancelled where to_review is not null
        ${insert && sql`union all select name from follow_ups`}
      )
      select json_build_object(
        'count', (select count(*) from first where done),
        'callers', array(select id from cancelled where calls),
        'setAside', array(select id from first where not done),
        'childSetAside', exists (select from spread where not done)
      )::text as json, ${notifyEach(tables, sql`news`)}`;
  }
}

/**
 * The foreign key of a follow-up job can wait for a row that the app has locked. Waiting while holding the job's
 * row could deadlock. So the statement soon times out, and this runs it again for as long as the session's
 * `lock_timeout` allows.
 */
async function givingWay<T>(db: Handle, run: () => Promise<T>): Promise<T> {
  const startedAt = performance.now();
  const setting = sql`select (${millis(sql`current_setting('lock_timeout')::interval`)})::text as json`;
  let limit: number | undefined;
  for (;;) {
    try {
      return await run();
    } catch (error) {
      if (!isLockTimeout(error)) throw error;
      limit ??= await executeJson<number>(db, setting);
      if (limit > 0 && performance.now() - startedAt >= limit) throw error;
    }
    await sleep(LOCKED_RETRY);
  }
}
