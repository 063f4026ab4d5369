// How a migration takes its locks without holding up the app.
//
// A statement that waits for a table's lock makes every later query of that table wait behind it.
// So a step waits only briefly, and then rolls back and tries again. A step that locks the queue's
// tables also has to end within Postgres's default `deadlock_timeout` of a second. If the step is
// part of a deadlock, it has then given up before Postgres would notice and abort one of the app's
// transactions.

import { sleep } from "../../db/deadline.js";
import { DEADLOCK, isLockTimeout, sqlState } from "../../db/query-error.js";
import { literal } from "../../db/sql/params.js";
import { CliError, FAILED } from "../errors.js";
import { note, printable } from "../output/terminal.js";
import { Catalog } from "./catalog.js";
import { type Connection, textArray } from "./connection.js";
import { lockedTables, match, parseName, type Statement } from "./statements.js";

// All in milliseconds. Each try of a step waits longer for its locks, since a table may never be free for long.
const FIRST_WAIT = 100;
const LONGEST_WAIT = 500;
const LONGEST_STEP = 750;
const POLL_INTERVAL = 250;

/** A busy server can make a quick step miss its time, so it gets this many tries. */
const TRIES_IF_SLOW = 4;
const QUERY_CANCELED = "57014";

/** Every query of a run starts with this, so that another run can find it in `pg_stat_activity`. */
const TAG = "/* drizzle-jobs migrate */";
const RUN_LOCK = "hashtext('drizzle-jobs migrate')";

/** The timeouts that a role or a database may have, and that are on. Postgres 17 added the last. */
const TIMEOUTS = `pg_settings where setting <> '0'
  and name in ('statement_timeout', 'lock_timeout', 'idle_in_transaction_session_timeout', 'transaction_timeout')`;

/**
 * Waits until no other `migrate` is running on this database, and returns a connection for this
 * run.
 *
 * A second connection holds an advisory lock, in a transaction that stays open, because behind a
 * pooler a session-level lock would outlive the run. That connection polls for the lock. A query
 * that waited for it would hold a snapshot, and the other run's CREATE INDEX CONCURRENTLY waits for
 * all snapshots.
 */
export async function excludeOtherRuns(connect: () => Promise<Connection>): Promise<Connection> {
  const guard = await connect();
  await guard("begin isolation level read committed");
  await guard(`select set_config(name, '0', true) from ${TIMEOUTS}`);
  await waitWhile(
    () => guard(`select 1 where not pg_try_advisory_xact_lock(${RUN_LOCK})`),
    () => "Waiting for another run of this command.",
  );

  // Postgres finishes a statement even if its client has been killed.
  const connection = await connect();
  await waitWhile(
    () =>
      connection(`
        select 1 from pg_stat_activity
        where datname = current_database() and state = 'active' and starts_with(query, ${literal(TAG)})`),
    () => "Waiting for the last statement of an interrupted run.",
  );
  return async (text) => {
    await guard("select 1"); // This fails if the lock has gone with its connection.
    return connection(`${TAG} ${text}`);
  };
}

/** Runs a statement that may take long, but whose lock blocks no reader or writer. */
export async function runBesideApp(connection: Connection, sql: string): Promise<void> {
  // Such a statement cannot run in a transaction, so the timeouts are lifted for the session.
  const lifted = await connection<{ name: string }>(
    `select name, set_config(name, '0', false) from ${TIMEOUTS}`,
  );
  try {
    await connection(sql);
  } finally {
    for (const { name } of lifted) await connection(`reset ${name}`).catch(() => {});
  }
}

/** Runs a step in one transaction with the SQL that records it, and tries again until it gets its locks. */
export async function transact(
  connection: Connection,
  step: Statement[],
  record: string[],
): Promise<void> {
  const catalog = await Catalog.read(connection);
  const locked = step.flatMap(({ sql }) => {
    const dropped = match("dropIndex", sql);
    return dropped ? (catalog.tableOfIndex(parseName(dropped.index)) ?? []) : lockedTables(sql);
  });
  const ofQueue = locked.flatMap((name) => catalog.table(name) ?? []).filter((it) => it.exists);
  const queueTables = [...new Set(ofQueue.map(({ quoted }) => quoted))];
  const statements = [...step.map(({ sql }) => sql), ...record];

  let slowTries = 0;
  for (let wait = FIRST_WAIT; ; wait = Math.min(wait * 2, LONGEST_WAIT)) {
    try {
      await connection("begin isolation level read committed");
      if (queueTables.length > 0) await commitQuickly(connection, statements, queueTables, wait);
      else await commitAtLeisure(connection, statements, wait);
      return;
    } catch (error) {
      await connection("rollback").catch(() => Promise.reject(error));
      const wasSlow = queueTables.length > 0 && sqlState(error) === QUERY_CANCELED;
      if (wasSlow && ++slowTries === TRIES_IF_SLOW) throw tooSlow(queueTables, step);
      if (!wasSlow && !isLockTimeout(error) && sqlState(error) !== DEADLOCK) throw error;
    }
    await outwaitHolders(
      connection,
      locked.map(({ name }) => name),
      wait,
    );
  }
}

async function commitQuickly(
  connection: Connection,
  statements: string[],
  queueTables: string[],
  wait: number,
): Promise<void> {
  // Autovacuum cancels itself only for a statement that has waited a second for its lock. So this
  // first takes a lock that conflicts with autovacuum, but behind which no reader or writer queues,
  // and waits for it as long as it takes.
  await connection(`select set_config(name, '0', true) from ${TIMEOUTS}`);
  await connection(`lock table ${queueTables} in share update exclusive mode`);

  // The whole step goes in one message, so that neither the network nor this process can prolong
  // the locks. Both time limits count from the arrival of that message.
  const left = (limit: number): string =>
    `greatest(5, ${limit} - 1000 * extract(epoch from clock_timestamp() - statement_timestamp()))::int::text`;
  const limits = `select set_config('lock_timeout', ${left(wait)}, true), set_config('statement_timeout', ${left(LONGEST_STEP)}, true)`;
  await connection([...statements.flatMap((sql) => [limits, sql]), "commit"].join("\n;\n"));
}

/**
 * Commits statements on the app's own tables. Only their wait for locks is limited, and not their
 * run time.
 */
async function commitAtLeisure(
  connection: Connection,
  statements: string[],
  wait: number,
): Promise<void> {
  for (const sql of [`set local lock_timeout = ${wait}`, ...statements, "commit"]) {
    await connection(sql);
  }
}

/** Lets the app catch up, and waits for the end of the transactions that are using these tables now. */
async function outwaitHolders(
  connection: Connection,
  tables: string[],
  waited: number,
): Promise<void> {
  const holding = (): Promise<{ id: string; pid: number | null; name: string }[]> =>
    connection(`
      select virtualtransaction as id, pid, relname::text as name
      from pg_locks join pg_class on oid = relation
      where granted and relname = any(${textArray(tables)})
        and database = (select oid from pg_database where datname = current_database())`);
  const first = new Set((await holding()).map(({ id }) => id));
  note("A table is busy, so this step will be tried again.");
  await sleep(4 * waited);
  await waitWhile(
    async () => (await holding()).filter(({ id }) => first.has(id)),
    ({ pid, name }) =>
      `Waiting for ${pid ? `the transaction of process ${pid}` : "a prepared transaction"}, which uses ${name}.`,
  );
}

/** Polls until there is no obstacle, and names the first one that it finds. */
async function waitWhile<Row>(
  obstacles: () => Promise<Row[]>,
  describe: (obstacle: Row) => string,
): Promise<void> {
  let said: string | undefined;
  for (let [first] = await obstacles(); first; [first] = await obstacles()) {
    if (said !== describe(first)) note(printable(describe(first)));
    said = describe(first);
    await sleep(POLL_INTERVAL);
  }
}

function tooSlow(queueTables: string[], step: Statement[]): CliError {
  const shown = step.map(({ sql }) => `  ${sql.replace(/\s+/g, " ").slice(0, 100)}`);
  return new CliError(
    `these statements lock ${queueTables.join(" and ")}, and take over ${LONGEST_STEP} ms together, so they were rolled back.`,
    FAILED,
    [
      ...shown,
      "Move the slow one to a later migration, from `npx drizzle-kit generate --custom`. If it is one that " +
        "locks the queue's table itself, apply that migration with `npx drizzle-kit migrate` when the app can wait.",
    ],
  );
}
