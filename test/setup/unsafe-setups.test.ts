// Setups in which a worker would leak, idle or go wrong in silence. It refuses to start instead.
import { createQueue, jobTables } from "drizzle-jobs";
import { pgSchema } from "drizzle-orm/pg-core";
import { drizzle as onProxy } from "drizzle-orm/pg-proxy";
import { describe, expect, onTestFinished } from "vitest";
import { findTables } from "../../src/schema/tables.js";
import { checkSetup } from "../../src/setup/check-setup.js";
import { fillEveryTable } from "../schema/fill.js";
import { errorOf } from "../support/queue-checks.js";
import {
  ownServerTest,
  SUPABASE_DEFAULTS,
  useOwnServer,
  WORKER_GRANTS,
  WORKER_PRIVILEGES,
} from "../support/roles.js";
import { connect } from "../support/shop.js";

const { openQueue } = useOwnServer();

/** The message with which both `start` and `drain` refuse. */
async function refusal({ queue, task, db }, on = db) {
  const worker = queue.worker(on).handle(task, () => expect.unreachable("A job ran"));
  onTestFinished(() => worker.stop({ grace: 0 }));
  const error = await errorOf(() => worker.start());
  expect(error.code).toBe("UNSAFE_SETUP");
  expect(await errorOf(() => worker.drain())).toEqual(error);
  return error.message;
}

/** One job completes and one fails, which takes a row of `job_attempts`. */
async function expectToWork({ queue, task, db, tables }, on = db) {
  await task.enqueueMany(db, ["fine", "doomed"]);
  await queue
    .worker(on, { logger: false })
    .handle(task, ({ payload }) => {
      if (payload === "doomed") throw new Error("As asked");
    })
    .drain();
  const rows = await db.select().from(tables.jobs).orderBy(tables.jobs.id);
  expect(rows.slice(-2)).toMatchObject([{ status: "completed" }, { status: "failed" }]);
}

/** Runs the statements that a message gives, which stand on lines of their own. */
async function mend({ db }, message: string) {
  const statements = message.match(/^ +\w.*;$/gm) ?? [];
  expect(statements).not.toEqual([]);
  for (const statement of statements) await db.execute(statement);
}

/** This leaves out `job_receipts`, on which a worker needs no grant and no policy. */
const onEachTable = (statement: (table: string) => string) =>
  Object.keys(WORKER_PRIVILEGES)
    .map((table) => `${statement(table)};`)
    .join("");

describe("tables that anyone can reach", () => {
  ownServerTest("Supabase's default privileges are refused, with both mends", async () => {
    const app = await openQueue({}, SUPABASE_DEFAULTS);
    await app.task.enqueue(app.as("anon"));
    const message = await refusal(app);
    expect(message).toMatch(/anon and authenticated can reach public\.jobs, public\.job_attempts/);
    expect(message).toMatch(/rls: true.*schema/);
    expect(await app.db.select().from(app.tables.jobs)).toMatchObject([{ status: "pending" }]);
  });

  ownServerTest("`rls: true` shuts them out, and the owner works", async () => {
    const app = await openQueue({ rls: true }, SUPABASE_DEFAULTS);
    await expectToWork(app);
    await fillEveryTable(app.db, app.tables);
    const anon = app.as("anon");
    for (const table of Object.values(app.tables)) {
      expect([await app.db.$count(table), await anon.$count(table)]).toEqual([
        expect.toSatisfy((count) => count > 0),
        0,
      ]);
    }
    await expect(app.task.enqueue(anon)).rejects.toThrow(/row-level security/);
  });

  ownServerTest("a private schema shuts them out, until they may use it", async () => {
    const everywhere = "alter default privileges grant all on tables to anon";
    const app = await openQueue({ schema: pgSchema("Back ground") }, everywhere);
    await expectToWork(app);
    await app.db.execute('grant usage on schema "Back ground" to anon');
    expect(await refusal(app)).toContain('anon can reach "Back ground".jobs');
  });

  ownServerTest.for([
    ["one table", "grant update on job_limits to authenticated", /authenticated can.*job_limits /],
    ["steps", "grant select on job_steps to anon", /anon can reach public.job_steps /],
    ["receipts", "grant insert on job_receipts to anon", /anon can reach public.job_receipts /],
    ["Neon's role", "grant select on jobs to anonymous", /anonymous can reach public.jobs /],
    ["a column to read", "grant select (payload) on jobs to anon", /anon can reach/],
    ["columns to insert", "grant insert (name, payload) on jobs to anon", /anon can reach/],
    ["delete alone", "grant delete on jobs to anon", /anon can reach/],
    ["truncate alone", "grant truncate on job_schedules to anon", /anon can reach/],
    ["PUBLIC", "grant select on jobs to public", /Every role \(PUBLIC\) can reach/],
    ["membership", "grant select on jobs to staff; grant staff to anon", /anon \(through staff\)/],
    ["a built-in role", "grant pg_read_all_data to anon", /anon \(through pg_read_all_data\)/],
    [
      "a role that it can only switch to",
      "alter role anon noinherit; grant select on jobs to staff; grant staff to anon",
      /anon \(through staff\)/,
    ],
  ] as const)("a grant by way of %s is refused", async ([, grant, message]) => {
    const app = await openQueue();
    await app.db.execute(grant);
    expect(await refusal(app)).toMatch(message);
  });

  ownServerTest.for([
    ["is off for one table", "alter table job_attempts disable row level security", /job_attempts/],
    ["is bypassed", "alter role anon bypassrls", /anon can reach.*BYPASSRLS/s],
    ["spares the owner", "alter table jobs owner to anon", /anon can reach public.jobs .*owner/s],
    ["has a policy for all", "create policy oops on jobs using (true)", /anon.*policy "oops"/s],
    [
      "narrows a policy for all for only one role",
      `create policy oops on jobs using (true);
      create policy narrow on jobs as restrictive to authenticated using (priority = 7)`,
      /The role anon can reach/,
    ],
  ] as const)("row security that %s is refused", async ([, change, message]) => {
    const app = await openQueue({ rls: true }, SUPABASE_DEFAULTS);
    await app.db.execute(change);
    expect(await refusal(app)).toMatch(message);
  });

  ownServerTest.for([
    ["for each tenant", "using (name = current_setting('app.tenant', true))"],
    ["that names the role", "for insert to authenticated with check (true)"],
    [
      "for all, under a restrictive one",
      "using (true); create policy narrow on jobs as restrictive using (priority = 7)",
    ],
  ])("a policy %s is the app's own choice", async ([, policy]) => {
    const app = await openQueue({ rls: true }, SUPABASE_DEFAULTS);
    await app.db.execute(`create policy chosen on jobs ${policy}`);
    await expectToWork(app);
  });

  ownServerTest("`rls: true` that was never migrated is refused", async () => {
    const app = await openQueue();
    const queue = createQueue(jobTables({ rls: true }));
    const message = await refusal({ ...app, queue, task: queue.define("task") });
    expect(message).toMatch(/rls: true.*is off for public\.jobs.*drizzle-kit/s);
  });
});

describe("row security on the worker's role", () => {
  const openAll = onEachTable((table) => `create policy open on ${table} to worker using (true)`);

  ownServerTest.for([
    ["no policy", ""],
    ["a policy for tenants", "create policy t on jobs using (name = current_setting('a.tenant'))"],
    ["policies for another role", openAll.replaceAll("to worker", "to staff")],
    ["policies only to read", openAll.replaceAll("to worker", "for select to worker")],
    ["a check on writes", openAll.replaceAll("(true)", "(true) with check (false)")],
    ["one table left out", `${openAll} drop policy open on job_attempts`],
    ["messages left out", `${openAll} drop policy open on job_messages`],
    [
      "policies of a role that it does not inherit",
      `alter role worker noinherit; grant staff to worker; ${openAll.replaceAll("to worker", "to staff")}`,
    ],
    [
      "FORCE on its own table",
      `${openAll} drop policy open on jobs; alter table jobs owner to worker, force row level security`,
    ],
  ])("%s is refused, and the mend works", async ([, policies]) => {
    const app = await openQueue({ rls: true });
    await app.db.execute(WORKER_GRANTS + policies);
    const worker = app.as("worker");
    const message = await refusal(app, worker);
    expect(message).toMatch(/Row-level security .* the role worker/);

    await mend(app, message);
    await expectToWork(app, worker);
  });

  ownServerTest("a restrictive policy is named", async () => {
    const app = await openQueue({ rls: true });
    await app.db.execute(`${WORKER_GRANTS} ${openAll}
      create policy narrow on jobs as restrictive using (priority = 7)`);
    expect(await refusal(app, app.as("worker"))).toMatch(/Row-level security.*policy "narrow"/s);
    await app.db.execute("alter policy narrow on jobs to authenticated");
    await expectToWork(app, app.as("worker"));
  });

  ownServerTest.for([
    ["`using (true)`", openAll],
    [
      "its group's policies",
      `grant staff to worker; ${openAll.replaceAll("to worker", "to staff")}`,
    ],
    ["the tables as its own", onEachTable((table) => `alter table ${table} owner to worker`)],
    ["BYPASSRLS", "alter role worker bypassrls"],
    [
      "a policy for each command that it needs",
      `${openAll} drop policy open on job_attempts;
      create policy reads on job_attempts for select to worker using (true);
      create policy adds on job_attempts for insert to worker with check (true)`,
    ],
  ])("a role with %s works", async ([, change]) => {
    const app = await openQueue({ rls: true });
    await app.db.execute(WORKER_GRANTS + change);
    await expectToWork(app, app.as("worker"));
  });
});

describe("the worker's grants", () => {
  ownServerTest("each that is missing is refused with its GRANT", async () => {
    const app = await openQueue();
    await app.db.execute(WORKER_GRANTS);
    const worker = app.as("worker");
    for (const [table, privileges] of Object.entries(WORKER_PRIVILEGES)) {
      for (const privilege of privileges) {
        await app.db.execute(`revoke ${privilege} on ${table} from worker`);
        const message = await refusal(app, worker);
        expect(message).toContain(`grant ${privilege} on public.${table} to worker;`);
        await mend(app, message);
      }
    }
    await expectToWork(app, worker);
  });

  ownServerTest.for([
    ["a private schema", { schema: pgSchema("Back ground"), prefix: "Q_" }],
    ["a `public` that it may not use, where the tables seem not to exist", {}],
  ] as const)("one error gives all that a new role needs in %s", async ([, options]) => {
    const app = await openQueue(options, "revoke all on schema public from public");
    const worker = app.as("worker");
    await mend(app, await refusal(app, worker));
    await expectToWork(app, worker);
  });

  ownServerTest("an id that has become a serial needs its sequence", async () => {
    const app = await openQueue();
    await app.db.execute(`${WORKER_GRANTS}
      alter table job_attempts alter id drop identity;
      create sequence counter owned by job_attempts.id;
      alter table job_attempts alter id set default nextval('counter')`);
    const message = await refusal(app, app.as("worker"));
    expect(message).toContain("grant usage on sequence public.counter to worker;");
    await mend(app, message);
    await expectToWork(app, app.as("worker"));
  });
});

describe("keys", () => {
  ownServerTest.for([
    ["drop index jobs_unique_key_idx", /jobs_unique_key_idx is missing.*CREATE/s],
    ["drop index jobs_fifo_holder_idx", /jobs_fifo_holder_idx is missing/],
    [
      "drop index jobs_fifo_holder_idx; create index jobs_fifo_holder_idx on jobs (fifo_key)",
      /jobs_fifo_holder_idx is not unique/,
    ],
  ] as const)("after `%s` it is refused", async ([change, message]) => {
    const app = await openQueue();
    await app.db.execute(change);
    expect(await refusal(app)).toMatch(message);
  });

  ownServerTest("a unique index whose build failed is refused, and the mend works", async () => {
    const app = await openQueue();
    const { db, tables } = app;
    const { rows } = await db.execute("select pg_get_indexdef('jobs_unique_key_idx'::regclass)");
    await db.execute("drop index jobs_unique_key_idx");
    await db.insert(tables.jobs).values(Array(2).fill({ name: "a", payload: 1, uniqueKey: "k" }));
    const build = String(rows[0].pg_get_indexdef).replace("INDEX", "INDEX CONCURRENTLY");
    await expect(db.execute(build)).rejects.toThrow();

    const message = await refusal(app);
    expect(message).toContain("jobs_unique_key_idx is not valid");
    await db.delete(tables.jobs);
    await mend(app, message);
    await expectToWork(app);
  });

  ownServerTest.for([
    ["alter table jobs drop constraint jobs_pkey cascade", /public.jobs has no primary key/],
    ["alter table job_limits drop constraint job_limits_pkey", /job_limits has no primary key/],
    ["alter table job_steps drop constraint job_steps_pkey", /key \(job_id, name, try\)/],
    ["alter table job_workers drop constraint job_workers_pkey", /job_workers has no primary key/],
    ["alter table job_messages alter id drop identity", /job_messages gives new rows no id/],
    ["alter table job_attempts alter id drop identity", /job_attempts gives new rows no id/],
    ["alter table jobs alter id drop identity", /jobs gives new rows no id/],
  ] as const)("after `%s` it is refused, and the mend works", async ([change, expected]) => {
    const app = await openQueue();
    await expectToWork(app);
    await app.db.execute(change);
    const message = await refusal(app);
    expect(message).toMatch(expected);
    await mend(app, message);
    await expectToWork(app);
  });

  ownServerTest("an index that only makes things quicker is left to `doctor`", async () => {
    const app = await openQueue();
    await app.db.execute("drop index jobs_pending_idx, job_attempts_job_idx");
    await expectToWork(app);
  });
});

ownServerTest("a read-only database is no reason not to start", async () => {
  const { url, queue, task } = await openQueue();
  const readOnly = connect(url, { options: "-c default_transaction_read_only=on" });
  const worker = queue.worker(readOnly, { logger: false }).handle(task, () => {});
  onTestFinished(() => worker.stop({ grace: 0 }));
  await expect(worker.start()).resolves.toBeUndefined();
});

ownServerTest("the check is two statements, too cheap to be compiled", async () => {
  const { db, tables } = await openQueue({ rls: true }, SUPABASE_DEFAULTS);
  const tenants = Array.from({ length: 5_000 }, (_, index) => `tenant_${index}`);
  await db.execute(`${tenants.map((role) => `create role ${role};`).join("")} analyze`);
  onTestFinished(async () => void (await db.execute(`drop role ${tenants}`)));

  const costs = [];
  const explaining = onProxy(async (text, values) => {
    const { rows } = await db.$client.query(`explain (format json) ${text}`, values);
    costs.push(rows[0]["QUERY PLAN"][0].Plan["Total Cost"]);
    return db.$client.query(text, values);
  });
  await checkSetup(explaining, findTables(tables, true));
  expect(costs).toHaveLength(2);
  expect(Math.max(...costs)).toBeLessThan(20_000); // jit_above_cost is 100,000
});
