// Idempotency records for the dashboard's changes, in the table `job_receipts`. A record holds a
// change from its confirmation page to its result, under a token that the form carries. So the
// change is made once, and to the jobs that were counted, even if the form is submitted twice or to
// another process. A long change takes several requests, which are its rounds.
import { type SQL, sql } from "drizzle-orm";
import { sleep } from "../../db/deadline.js";
import { execute } from "../../db/execute.js";
import { isOutage, sqlState, UNIQUE_VIOLATION } from "../../db/query-error.js";
import { jsonb, plus } from "../../db/sql/params.js";
import { HOUR } from "../../duration.js";
import type { Context } from "../context.js";
import { readRows } from "../read.js";

export const KEPT_FOR: number = HOUR;
/** How long a second request waits for the first one's result, and how often it looks. */
const MAX_WAIT = 15_000;
const LOOK_AGAIN = 50;

export interface Receipt<Content> {
  /** How many rounds are done. Each request says which round it wants to run. */
  turn: number;
  /** True from the start of a round until its result is stored. After a crash, it stays true. */
  underWay: boolean;
  content: Content;
}

/** Stores a new record. If the token already has a record, that record stays. */
export async function saveReceipt(
  context: Context,
  token: string,
  content: unknown,
): Promise<void> {
  const { jobReceipts, now } = context.tables;
  const columns = sql`token, turn, under_way, content, expires_at`;
  // An expired row is reused and not deleted, since the app's role need not be allowed to delete.
  const statement = sql`
    with given (${columns}) as (select ${token}::text, 0, false, ${jsonb(content)}, ${plus(now, KEPT_FOR)}),
    reused as (
      update ${jobReceipts} set (${columns}) = (select * from given)
      where ctid = (select ctid from ${jobReceipts} where expires_at < ${now} limit 1 for update skip locked)
      returning 1
    )
    insert into ${jobReceipts} (${columns})
    select * from given where not exists (select from reused)
    on conflict do nothing`;
  await execute(context.db, statement).catch((error) => {
    if (sqlState(error) !== UNIQUE_VIOLATION) throw error;
  });
}

export async function readReceipt<Content>(
  context: Context,
  token: string,
): Promise<Receipt<Content> | undefined> {
  const query = sql`
    select turn, under_way as "underWay", content from ${context.tables.jobReceipts}
    where ${isOf(context, token)}`;
  const [receipt] = await readRows<Receipt<Content>>(context.db, query);
  return receipt;
}

/**
 * Runs `work` as this round, and stores the content as `work` leaves it. If another request has
 * started the round, this waits for that request's result instead. If `work` throws, the round may
 * be run again, unless the error is an outage, which leaves it unknown what `work` did. Returns
 * undefined if the record has expired.
 */
export async function runRoundOnce<Content>(
  context: Context,
  token: string,
  turn: number,
  work: (content: Content) => Promise<void>,
): Promise<Receipt<Content> | undefined> {
  const { db, tables } = context;
  const store = (changes: SQL, when: SQL = sql`true`): Promise<{ json: string }[]> =>
    execute(
      db,
      sql`
        update ${tables.jobReceipts} set ${changes}, expires_at = ${plus(tables.now, KEPT_FOR)}
        where ${isOf(context, token)} and ${when}
        returning content::text as json`,
    );

  for (const giveUpAt = performance.now() + MAX_WAIT; ; await sleep(LOOK_AGAIN)) {
    const [taken] = await store(
      sql`under_way = true`,
      sql`turn = ${turn}::float8 and not under_way`,
    );
    if (taken) {
      const content: Content = JSON.parse(taken.json);
      await work(content).catch(async (error) => {
        if (!isOutage(error)) await store(sql`under_way = false`).catch(() => {});
        throw error;
      });
      await store(sql`turn = ${turn + 1}::int, under_way = false, content = ${jsonb(content)}`);
      return { turn: turn + 1, underWay: false, content };
    }
    const receipt = await readReceipt<Content>(context, token);
    if (receipt?.turn !== turn || performance.now() > giveUpAt) return receipt;
  }
}

function isOf({ tables }: Context, token: string): SQL {
  return sql`token = ${token}::text and expires_at >= ${tables.now}`;
}
