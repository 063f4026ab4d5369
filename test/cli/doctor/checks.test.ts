// What a restore, a failover or a grant leaves behind. `doctor` names each, and its fix mends it.
// test/cli/doctor/command.test.ts runs the command itself. These run its checks, which is much quicker.
import { createAdmin } from "drizzle-jobs/admin";
import { integer, pgTable } from "drizzle-orm/pg-core";
import { expect, onTestFinished } from "vitest";
import { examine } from "../../../src/cli/doctor/examine.js";
import { findTables } from "../../../src/schema/tables.js";
import { withClient } from "../../support/databases.js";
import { PostgresServer } from "../../support/postgres-server.js";
import {
  ownServerTest,
  queueIn,
  SUPABASE_DEFAULTS,
  useOwnServer,
  WORKER_GRANTS,
} from "../../support/roles.js";
import { connect } from "../../support/shop.js";
import { promote, synchronousStandby } from "../../support/standby.js";

const { openQueue, server } = useOwnServer();

/** The findings that are not fine, each as one line. A new pool sees the database's new settings. */
async function doctor({ url, queue, tables }, role = "postgres") {
  const db = connect(url, { options: `-c role=${role}` });
  const context = { db, admin: createAdmin(queue, db), tables: findTables(tables, true) };
  const [lines, fixes] = [[], []];
  for await (const { level, check, summary, fix } of examine({ ...context, tolerance: 600_000 })) {
    if (level !== "ok") lines.push(`${level} ${check}: ${summary}`);
    if (fix) fixes.push(fix);
  }
  return { lines, fixes };
}

const matching = (patterns: readonly RegExp[]) => patterns.map((it) => expect.stringMatching(it));

/** Each statement on its own, as psql sends them. */
function apply({ url }, fixes: string[]) {
  return withClient(url, async (client) => {
    for (const statement of fixes.flatMap((fix) => fix.split(/(?<=;) /))) {
      await client.query(statement);
    }
  });
}

const setForDatabase = (setting: string) =>
  `do $$ begin execute format('alter database %I set ${setting}', current_database()); end $$`;

const COPIED_JOBS = "insert into jobs (id, name, payload) values (1, 'a', '1'), (70, 'a', '1')";

ownServerTest.for([
  [
    "a read-only database",
    setForDatabase("default_transaction_read_only = on"),
    [/^problem database: The database is read-only/],
  ],
  [
    "session_replication_role",
    setForDatabase("session_replication_role = replica"),
    [/^problem database: session_replication_role/],
  ],
  ["ids ahead of a new sequence", COPIED_JOBS, [/^problem sequences.* gives 1 next.* up to 70/]],
  [
    "ids ahead of a used sequence",
    `${COPIED_JOBS}; select setval('jobs_id_seq', 69)`,
    [/^problem sequences.*jobs_id_seq gives 70 next/],
  ],
  [
    "attempts ahead of their sequence",
    `insert into jobs (name, payload) values ('a', '1');
    insert into job_attempts (id, job_id, attempt, outcome, error) values (5, 1, 1, 'threw', '{}')`,
    [/^problem sequences.*job_attempts_id_seq/],
  ],
  [
    "a sequence that has run out",
    "alter sequence jobs_id_seq as integer; select setval('jobs_id_seq', 2147483647)",
    [/^problem sequences.*run out at 2147483647/],
  ],
  [
    "no identity",
    `${COPIED_JOBS}; alter table jobs alter id drop identity`,
    [/^problem indexes.*gives new rows no id/],
  ],
  [
    "no primary key",
    "alter table job_schedules drop constraint job_schedules_pkey",
    [/^problem indexes.*job_schedules has no primary key/],
  ],
  [
    "unlogged tables",
    ["job_attempts", "job_steps", "job_messages", "job_chunks", "jobs"]
      .map((table) => `alter table ${table} set unlogged;`)
      .join(""),
    [
      /^problem tables.*jobs is unlogged/,
      /job_attempts is unlogged/,
      /job_steps is unlogged/,
      /job_messages is unlogged/,
      /job_chunks is unlogged/,
    ],
  ],
  [
    "disabled triggers",
    "alter table jobs disable trigger all; alter table job_attempts disable trigger all",
    [
      /^problem tables.*disabled on job_attempts,/,
      /^problem tables.*disabled on jobs,.*job_attempts/,
      /disabled on jobs,.*job_steps/,
      /disabled on jobs,.*job_messages/,
      /disabled on jobs,.*job_chunks/,
    ],
  ],
  [
    "messages ahead of their sequence",
    `insert into jobs (name, payload) values ('a', '1');
    insert into job_messages (id, job_id, name, data, bytes) values (5, 1, 'a', '1', 1)`,
    [/^problem sequences.*job_messages_id_seq/],
  ],
  [
    "autovacuum that is off for two tables",
    "alter table job_steps set (autovacuum_enabled = off); alter table job_parks set (autovacuum_enabled = off)",
    [/^problem bloat: Autovacuum is off for job_parks and job_steps,/],
  ],
] as const)("%s is found, and the fix mends it", async ([, change, expected]) => {
  const app = await openQueue();
  await app.db.execute(change);
  const { lines, fixes } = await doctor(app);
  expect(lines).toEqual(matching(expected));
  await apply(app, fixes);
  expect((await doctor(app)).lines).toEqual([]);
});

const NO_FOREIGN_KEY = "alter table job_attempts drop constraint job_attempts_job_id_fk";

ownServerTest.for([
  [NO_FOREIGN_KEY, /^problem tables.*job_attempts lacks its foreign key on job_id/],
  [`${NO_FOREIGN_KEY}, add foreign key (job_id) references jobs`, /ON DELETE CASCADE/],
  [
    "alter table job_steps drop constraint job_steps_watched_child_id_fk, add foreign key (watched_child_id) references jobs",
    /job_steps lacks its foreign key on watched_child_id, with ON DELETE SET NULL/,
  ],
  ["alter table job_chunks alter value type jsonb", /value is jsonb and not json/],
  ["drop index job_messages_job_idx", /^problem indexes.*job_messages_job_idx is missing/],
  ["alter table jobs drop constraint jobs_status_check", /^warning tables.*jobs_status_check/],
  ["alter table jobs alter status drop default", /^problem tables.*status has no default/],
  ["alter table jobs alter payload type json", /payload is json and not jsonb/],
  ["alter table jobs alter finished_at type timestamp", /finished_at is timestamp without/],
  ["drop index jobs_fifo_holder_idx", /^problem indexes.*jobs_fifo_holder_idx is missing/],
] as const)("`%s` is found", async ([change, expected]) => {
  const app = await openQueue();
  await app.db.execute(change);
  expect((await doctor(app)).lines).toEqual(matching([expected]));
});

ownServerTest("a foreign key of the app's that is switched off, or gone", async () => {
  const orders = pgTable("orders", { id: integer("id").primaryKey() });
  const columns = { orderId: integer("order_id").references(() => orders.id) };
  const app = await openQueue({ columns }, "create table orders (id integer primary key)");
  await app.db.execute("alter table orders disable trigger all");
  expect((await doctor(app)).lines).toEqual(matching([/disabled on orders.*key of public.jobs/]));
  await app.db.execute("drop table orders cascade");
  expect((await doctor(app)).lines).toEqual(matching([/lacks its foreign key on order_id\./]));
});

ownServerTest("a sequence that was set to give the next free id is fine", async () => {
  const app = await openQueue();
  await app.db.execute(`${COPIED_JOBS}; select setval('jobs_id_seq', 71, false)`);
  expect((await doctor(app)).lines).toEqual([]);
});

ownServerTest("tables that strangers can reach", async () => {
  const app = await openQueue({}, SUPABASE_DEFAULTS);
  expect((await doctor(app)).lines).toEqual(matching([/^problem row-security.*anon and auth/]));
});

ownServerTest("a new role is led from no grants to all that it needs", async () => {
  const app = await openQueue({ rls: true }, "revoke all on schema public from public");
  const first = await doctor(app, "worker");
  expect(first.lines).toEqual(
    matching([
      /^skipped migrations.*may read/,
      /^problem grants.*worker lacks.*schema public/,
      /^problem row-security.*from the role worker/,
      /^skipped sequences/,
      /^skipped workers/,
    ]),
  );
  await apply(app, first.fixes);

  const second = await doctor(app, "worker");
  expect(second.lines).toEqual(
    matching([
      /^warning sequences.*may not use public.jobs_id_seq/,
      /^skipped sequences.*jobs_id_seq/,
      /^skipped sequences.*job_attempts_id_seq/,
      /^skipped sequences.*job_messages_id_seq/,
      /^skipped sequences.*job_parks_id_seq/,
    ]),
  );
  await apply(app, second.fixes);
  expect((await doctor(app, "worker")).lines).toEqual([]);
  const keyed = (key) => ({ uniqueKey: key });
  expect(await app.task.enqueueMany(app.as("worker"), [1, 2], keyed)).toHaveLength(2);
});

ownServerTest(
  "a worker's role, which may not read the receipts, is told of a column that they lack",
  async () => {
    const app = await openQueue();
    await app.db.execute(`${WORKER_GRANTS} alter table job_receipts drop column turn`);
    expect((await doctor(app, "worker")).lines[0]).toMatch(
      /^problem migrations.*job_receipts.turn/,
    );
  },
);

ownServerTest("a role that sees no job does not call the workers fine", async () => {
  const app = await openQueue({ rls: true });
  await app.db.execute(WORKER_GRANTS);
  expect((await doctor(app, "worker")).lines).toContain(
    "skipped workers: This needs a role that sees every row.",
  );
});

async function queueInDatabase(name: string, options: string) {
  const onServer = (query: string) => withClient(server().url(), (client) => client.query(query));
  await onServer(`create database ${name} template template0 ${options}`);
  onTestFinished(async () => void (await onServer(`drop database ${name} with (force)`)));
  return queueIn(server().url(name));
}

ownServerTest("an encoding that cannot hold every payload", async () => {
  const app = await queueInDatabase("latin", "encoding 'LATIN1'");
  expect((await doctor(app)).lines).toEqual(matching([/^warning database.*LATIN1/]));
  await expect(app.task.enqueue(app.db, "“curly”")).rejects.toThrow(/encoding/);
});

ownServerTest("indexes from a server that sorted text otherwise", async ({ skip }) => {
  const moved = "locale_provider icu icu_locale 'en' collation_version '1.0'";
  const app = await queueInDatabase("moved", moved).catch((error) => {
    if (!["42601", "0A000"].includes(error.code)) throw error;
    return skip("This needs PostgreSQL 15 with ICU.");
  });
  const { lines, fixes } = await doctor(app);
  expect(lines).toEqual(matching([/^warning database.*collation version 1\.0/]));
  await apply(app, fixes);
  expect((await doctor(app)).lines).toEqual([]);
});

ownServerTest("a standby, and after the failover a primary that waits for it", async () => {
  const primary = await PostgresServer.create({ fsync: "off" });
  onTestFinished(() => primary.remove());
  const standby = await synchronousStandby(primary);
  onTestFinished(() => standby.remove());
  await withClient(primary.url(), (client) =>
    client.query("alter database postgres set synchronous_commit = remote_apply"),
  );
  const app = await queueIn(primary.url());
  const onStandby = { ...app, url: standby.url() };

  expect((await doctor(app)).lines).toEqual([]);
  expect((await doctor(onStandby)).lines).toEqual(
    matching([/^problem database: This server is a standby/, /^skipped notifications/]),
  );
  await promote(standby);
  expect((await doctor(onStandby)).lines).toEqual([]);
  expect((await doctor(app)).lines).toEqual(matching([/^problem database: Commits wait/]));
});
