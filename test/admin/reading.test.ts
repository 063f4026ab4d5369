import { createQueue, jobTables, PermanentError } from "drizzle-jobs";
import { createAdmin, formatCount } from "drizzle-jobs/admin";
import { sql } from "drizzle-orm";
import { text, uuid } from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { z } from "zod";
import { orders } from "../../examples/shop/schema.js";
import { applySchema } from "../schema/apply.js";
import { openAdmin } from "./support.js";

const ids = (page) => page.jobs.map((job) => job.id);

test("stats count every state of every name, defined or not", async () => {
  const { db, queue, admin, greet } = await openAdmin();
  queue.define("idle");
  await greet.enqueueMany(db, [1, 2, 3, 4]);
  const [done, broken] = await greet.claim(db, { limit: 3 });
  await queue.complete(db, done);
  await queue.fail(db, broken, new PermanentError("No"));
  await greet.enqueue(db, 5, { delay: "1h", priority: 3 });
  await greet.enqueue(db, 6, { fifoKey: "a", dependsOn: [broken.id] });
  await greet.enqueue(db, 7, { dependsOn: [broken.id] });
  await queue.cancel(db, (await greet.enqueue(db, 8)).id);
  await db.execute(sql`
    insert into jobs (name, payload, run_at, created_at)
    values ('__proto__', '1', now() - interval '2h', now() - interval '1h')`);
  await admin.pause("greet");

  const { names, total } = await admin.stats();
  expect(names).toMatchObject([
    { name: "__proto__", defined: false, paused: false },
    { name: "greet", defined: true, paused: true },
    { name: "idle", oldestWait: null },
  ]);
  const counts = Object.entries(names[1].counts).map(([state, n]) => `${formatCount(n)} ${state}`);
  expect(counts.join()).toBe(
    "1 due,1 scheduled,0 awaiting,2 waiting,1 processing,1 completed,1 failed,1 cancelled",
  );
  expect(total.counts.due).toEqual({ value: 2, precision: "exact" });
  expect(Math.floor(total.oldestWait / 600_000)).toBe(6);

  await admin.resume("greet");
  expect(await greet.claim(db)).toHaveLength(1);
});

test.for([undefined, "pending", "completed", ["pending", "completed"]])(
  "pages of status %s hold each job once, in order, also where times tie",
  async (status) => {
    const { db, admin } = await openAdmin();
    await db.execute(sql`
      insert into jobs (name, payload, priority, status, run_at, finished_at)
      select 'name-' || n % 3, '1', n % 4, case when n % 2 = 0 then 'pending' else 'completed' end,
        case when n > 36 then 'infinity' when n > 20 then at + interval '7900 years' else at end, case when n % 2 = 1 then at end
      from generate_series(1, 44) as n, lateral (select now() + n % 5 * interval '1 microsecond') as t(at)`);
    const order = { pending: "run_at, id", completed: "finished_at desc, id desc" }[status];
    const where = order ? `status = '${status}'` : "true";
    const { rows } = await db.execute(
      sql.raw(`select id::int from jobs where ${where} order by ${order ?? "id desc"}`),
    );

    const seen = [];
    let page = { next: undefined };
    do {
      page = await admin.list({ status }, { limit: 2, after: page.next });
      expect(page.jobs).toHaveLength(2);
      seen.push(...ids(page));
    } while (page.next);
    expect(seen).toEqual(rows.map((row) => row.id));

    const backwards = ids(page);
    while (page.previous) {
      page = await admin.list({ status }, { limit: 2, before: page.previous });
      backwards.unshift(...ids(page));
    }
    expect(backwards).toEqual(seen);
    expect(await admin.count({ status })).toEqual({ value: seen.length, precision: "exact" });
  },
);

test("lists filter by name, ids and the app's own columns", async () => {
  const { db, queue, admin, greet } = await openAdmin();
  await db.insert(orders).values([1, 2].map((totalCents) => ({ customer: "Ada", totalCents })));
  const ship = queue.define<number>("ship", { link: (orderId) => ({ orderId }) });
  await ship.enqueueMany(db, [1, 2, 1]);
  await greet.enqueue(db);

  expect(admin.columns).toEqual(["orderId"]);
  expect(ids(await admin.list({ name: "ship" }))).toEqual([3, 2, 1]);
  expect(ids(await admin.list({ link: { orderId: 1 } }))).toEqual([3, 1]);
  expect(ids(await admin.list({ link: { orderId: null } }))).toEqual([4]);
  expect(ids(await admin.list({ ids: [2, 4], name: "greet" }))).toEqual([4]);
  expect((await admin.list({ linkText: { orderId: "2" }, status: "pending" })).jobs).toMatchObject([
    { id: 2, linkText: { orderId: "2" }, createdAt: expect.any(Date), finishedAt: null },
  ]);
  for (const filter of [{ ids: [] }, { status: [] }, { name: "" }]) {
    expect(ids(await admin.list(filter))).toEqual([]);
  }

  await expect(admin.list({ linkText: { orderId: "two" } })).rejects.toMatchObject({
    code: "INVALID_OPTION",
    message: expect.stringContaining("integer"),
  });
  await expect(admin.list({ link: { order: 1 } })).rejects.toThrow("Yours are: orderId");
  await expect(admin.list({ link: { orderId: undefined } })).rejects.toThrow("a value or null");
  await expect(admin.list({ status: "done" })).rejects.toThrow("one of pending");
  await expect(admin.list({}, { after: "nonsense" })).rejects.toThrow("the page before");
});

test("lists filter by age, and by due or scheduled", async () => {
  const { db, admin } = await openAdmin();
  await db.execute(sql`
    insert into jobs (name, payload, status, created_at, run_at, finished_at)
    select 'a', '1', status, now() - created, now() + due, now() - finished
    from (values ('pending', interval '3h', interval '0', null::interval), ('pending', '0', '1h', null),
      ('failed', '3h', '-3h', '5min'), ('failed', '3h', '-3h', '2h')) as job(status, created, due, finished)`);
  const found = async (filter) => ids(await admin.list(filter));

  expect(await found({ status: "due" })).toEqual([1]);
  expect(await found({ status: ["scheduled", "failed"] })).toEqual([4, 3, 2]);
  expect(await found({ status: ["due", "scheduled"] })).toEqual([1, 2]);
  expect(await found({ since: "1h" })).toEqual([3, 2]);
  expect(await found({ since: new Date(Date.now() - 3_600_000), status: "failed" })).toEqual([3]);
  await expect(admin.list({ since: "2030-02-30" })).rejects.toThrow("ISO text with a zone");
});

test("a job in full has its attempts, steps, result and relatives", async () => {
  const { db, queue, admin, greet, worker } = await openAdmin();
  const report = queue.define("report", { result: z.number(), backoff: 0, maxAttempts: 3 });
  const parent = await greet.enqueue(db);
  const { id } = await report.enqueue(db, { month: 5 }, { dependsOn: [parent.id] });
  const child = await queue.define("mail").enqueue(db, null, { dependsOn: [id] });
  await worker()
    .handle(greet, () => {})
    .handle(report, async (job) => {
      await job.step("zebra", () => "first");
      if (job.attempt === 1) throw new RangeError("Too soon");
      await job.step("ant", () => "second");
      return 7;
    })
    .drain();

  expect(await admin.get(id)).toMatchObject({
    status: "completed",
    payload: { month: 5 },
    result: 7,
    maxAttempts: 3,
    attempts: [{ attempt: 1, outcome: "threw", error: { name: "RangeError" } }],
    steps: [{ name: "zebra", value: "first" }, { name: "ant" }],
    parents: [{ id: parent.id, status: "completed" }],
    children: [{ id: child.id, name: "mail" }],
    waitingFor: [],
    can: { retry: false, cancel: false, runNow: false, delete: false },
  });
  expect(await admin.get(999)).toBeUndefined();
});

test("a job says why it is waiting", async () => {
  const { db, queue, admin, greet, worker } = await openAdmin();
  const why = async (job) => (await admin.get((await job).id)).waitingFor;

  const flaky = queue.define("flaky", { backoff: "1h" });
  const failing = await flaky.enqueue(db);
  await queue.fail(db, (await flaky.claim(db))[0], new Error("Later"));
  expect(await why(failing)).toEqual([{ kind: "backoff", until: expect.any(Date) }]);
  expect(await why(greet.enqueue(db))).toMatchObject([{ kind: "worker" }]);
  expect(await why(greet.enqueue(db, 1, { dependsOn: [failing.id] }))).toMatchObject([
    { kind: "parent", job: { id: failing.id, name: "flaky" } },
  ]);

  const [first, second] = await greet.enqueueMany(db, [1, 2], { fifoKey: "k" });
  expect(await why(first)).toMatchObject([{ kind: "worker" }]);
  expect(await why(second)).toMatchObject([{ kind: "fifoKey", job: { status: "waiting" } }]);
  await worker()
    .handle(flaky, () => {})
    .drain();
  expect(await why(second)).toMatchObject([{ job: { id: first.id, status: "pending" } }]);

  const limited = async (name, options) => {
    const definition = queue.define(name, options);
    const added = await definition.enqueueMany(db, ["a", "a"]);
    await definition.claim(db);
    return why(added[1]);
  };
  expect(await limited("one", { limit: { concurrency: 1 } })).toEqual([
    { kind: "limit", limit: "concurrency", max: 1, until: null },
  ]);
  expect(await limited("slow", { keyLimit: { key: String, rate: { max: 1, per: "1h" } } })).toEqual(
    [{ kind: "keyLimit", limit: "rate", max: 1, per: 3_600_000, until: expect.any(Date) }],
  );

  await admin.pause("greet");
  expect(await why(greet.enqueue(db, 1, { delay: "1h" }))).toMatchObject([
    { kind: "delay" },
    { kind: "paused" },
  ]);
});

test("failures group by error whatever the addresses in it, and a group is a filter", async () => {
  const { db, queue, admin, greet } = await openAdmin();
  await greet.enqueueMany(db, [1, 2, 3, 4]);
  const claimed = await greet.claim(db, { limit: 4 });
  await queue.fail(db, claimed[0], new PermanentError("No user ada@acme.example"));
  await queue.fail(db, claimed[1], new PermanentError("No user bo@globex.example"));
  await queue.fail(db, claimed[2], new Error("Timed out"));

  const { groups, complete } = await admin.failures();
  expect(complete).toBe(true);
  expect(groups).toMatchObject([
    { name: "greet", failed: 2, lastJobId: 2, error: { message: "No user bo@globex.example" } },
    { failed: 0, retrying: 1, error: { name: "Error", message: "Timed out" } },
  ]);
  expect(ids(await admin.list({ error: groups[0].key }))).toEqual([2, 1]);
  expect(ids(await admin.list({ error: groups[1].key, status: "pending" }))).toEqual([3]);
  expect((await admin.failures({ name: "other" })).groups).toEqual([]);
  expect((await admin.failures({ window: 0 })).groups).toEqual([]);
});

/** `count` failed jobs whose errors are `message`, with `%s` for a number. */
const addFailures = (db, name, count, message, age) =>
  db.execute(sql`
    with added as (
      insert into jobs (name, payload, status, failures, finished_at)
      select ${name}, '1', 'failed', 1, now() - ${age}::interval from generate_series(1, ${count}::int)
      returning id, finished_at
    )
    insert into job_attempts (job_id, attempt, outcome, error, finished_at)
    select id, 1, 'threw', jsonb_build_object('name', 'Error', 'message', format(${message}, id)), finished_at
    from added`);

test("a group's filter has just the jobs that it counts in its window", async () => {
  const { db, queue, admin } = await openAdmin();
  await addFailures(db, "greet", 40, "No user %s", "20 days");
  await addFailures(db, "greet", 30, "No user %s", "1 minute");
  await addFailures(db, "greet", 1_200, "Timed out", "10 seconds");

  const { groups, since } = await admin.failures({ window: "1h" });
  expect(groups.map(({ failed }) => failed)).toEqual([1_200, 30]);
  const filter = { name: "greet", status: "failed", error: groups[1].key, since };
  expect((await admin.list(filter)).jobs).toHaveLength(30);
  expect((await admin.count(filter)).value).toBe(30);
  const frugal = createAdmin(queue, db, { budget: 1_000 });
  const short = await frugal.list(filter);
  expect(short.jobs).toEqual([]);
  expect((await frugal.list(filter, { after: short.next })).jobs).toHaveLength(30);
  expect(await admin.retry(filter)).toBe(30);
});

test.for([100_000, 5_000, 1_000])(
  "with a budget of %i, newer failures hide no older cause",
  async (budget) => {
    const { db, queue } = await openAdmin();
    for (let name = 1; name < 7; name++) await addFailures(db, `other-${name}`, 1, "No", "1 hour");
    await addFailures(db, "greet", 600, "The key has expired", "2 hours");
    await addFailures(db, "greet", 2_400, "Timed out after %s ms", "1 hour");

    const { groups, complete } = await createAdmin(queue, db, { budget }).failures();
    expect(groups).toHaveLength(8);
    expect(complete).toBe(budget === 100_000);
    if (complete)
      expect(groups[1]).toMatchObject({ failed: 600, error: { message: "The key has expired" } });
  },
);

test("of very many long errors it reads only some, which hide no short one", async () => {
  const { db, queue } = await openAdmin();
  await addFailures(db, "greet", 1, "The key has expired", "2 hours");
  await addFailures(db, "greet", 90, `${"<p>Bad gateway</p>".repeat(80)} Ray %s`, "1 hour");
  const { groups, complete } = await createAdmin(queue, db, { budget: 1_000 }).failures();
  expect([complete, groups.length]).toEqual([false, 2]);
  expect(groups[0].failed).toBeLessThan(40);
});

test("a series puts each job and error in its stretch of time", async () => {
  const { db, admin } = await openAdmin();
  await db.execute(sql`
    insert into jobs (name, payload, status, created_at, run_at, locked_at, finished_at)
    select name, '1', status, at - wait, at - wait, at, at
    from (values ('a', 'completed', 2, interval '1s'), ('b', 'completed', 2, '3s'),
      ('a', 'failed', 1, '9s'), ('a', 'completed', 30, '1s')) as job(name, status, days, wait),
    lateral (select now() - days * interval '24h') as t(at)`);
  await db.execute(sql`
    insert into job_attempts (job_id, attempt, outcome, error, finished_at)
    select id, 1, 'threw', '{}', finished_at from jobs where status = 'failed'`);

  const { total, names, step, estimated } = await admin.series({ window: "5d", points: 5 });
  expect({ step, estimated }).toEqual({ step: 86_400_000, estimated: false });
  expect(total.filter((point) => point.completed + point.failed > 0)).toMatchObject([
    { completed: 2, failed: 0, errors: 0, wait: 2_000 },
    { completed: 0, failed: 1, errors: 1, wait: null },
  ]);
  expect(names.map(({ name }) => name)).toEqual(["a", "b"]);
  const { total: b } = await admin.series({ name: "b", window: "5d", points: 1_000 });
  expect(b.filter((point) => point.completed + point.errors > 0)).toMatchObject([{ wait: 3_000 }]);
});

test("schedules come in pages, with their next run", async () => {
  const { db, admin, greet } = await openAdmin();
  for (const key of ["a", "b", "c"])
    await greet.schedule(db, key, { cron: "@daily", payload: key });

  const first = await admin.schedules({ limit: 2 });
  expect(first.schedules[0]).toMatchObject({ key: "a", payload: "a", source: "database" });
  expect(first.schedules[0].nextTickAt.toISOString()).toContain("T00:00:00");
  expect(await admin.schedules({ after: first.next })).toMatchObject({
    schedules: [{ key: "c" }],
    next: undefined,
  });
});

test("a name or a value that differs only in spelling is offered", async () => {
  const { db } = await openAdmin();
  const tables = jobTables({ prefix: "queue_", columns: { email: text(), token: uuid() } });
  await applySchema(db, tables);
  const queue = createQueue(tables);
  const token = crypto.randomUUID();
  await queue
    .define("send-mail", { link: () => ({ email: "Ada.L@acme.example", token }) })
    .enqueue(db);
  const { suggest } = createAdmin(queue, db);

  expect(await suggest({ name: "Send Mail ", status: "due" })).toEqual({
    name: "send-mail",
    status: "due",
  });
  expect(await suggest({ linkText: { email: "ada.l@ACME.example", token: ` ${token} ` } })).toEqual(
    {
      linkText: { email: "Ada.L@acme.example", token },
    },
  );
  expect(
    await suggest({ name: "send-mail", linkText: { email: "bob", token: "x" } }),
  ).toBeUndefined();
});
