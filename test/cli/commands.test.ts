import { spawnSync } from "node:child_process";
import { eq, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobs, orders } from "../../examples/shop/schema.js";
import { withClient } from "../support/databases.js";
import { eventually } from "../support/events.js";
import { stepsOf } from "../support/queue-checks.js";
import { postgres, postgresTest } from "../support/shop.js";
import { useApps } from "./app.js";

const { openApp } = useApps();
const hasScript = /util-linux/.test(spawnSync("script", ["--version"]).stdout?.toString() ?? "");

const statuses = async (db) =>
  (await db.select().from(jobs).orderBy(jobs.id)).map((job) => job.status);

const addFailed = (db, count: number, daysAgo = 0) =>
  db.execute(sql`
    insert into jobs (name, payload, status, finished_at)
    select 'task', '1', 'failed', now() - ${daysAgo}::int * interval '1 day'
    from generate_series(1, ${count}::int)`);

postgresTest("a job is enqueued, counted, found by its order and explained", async () => {
  const { db, run, json, task } = await openApp();
  await db.insert(orders).values({ customer: "Ada", totalCents: 1 });
  await task.enqueue(db);

  const flags = ["--delay", "1h 30min", "--priority", "-2"];
  expect(await run("enqueue", "Send Receipt", '{"orderId": 1}', ...flags)).toMatchObject({
    code: 0,
    stdout: "Enqueued send-receipt as job 2.\n",
  });
  expect(await json("pause", "send_receipt")).toEqual({ names: ["send-receipt"], paused: true });

  const stats = (await run("stats")).stdout;
  expect(stats).toMatch(/^send-receipt +0 +1 +0 +0 +0 +0 +0 +0 +-$/m);
  expect(stats).toContain("Paused: send-receipt");
  expect((await run("list", "--where", "order_id=1")).stdout).toMatch(
    /^ID .* orderId\n 2 +send-receipt +pending +0 +in 1h (29|30)m +delayed +1\n$/,
  );
  expect((await run("show", "#2")).stdout).toMatch(/Priority +-2.*paused.*"orderId": 1/s);
  await json("resume", "send-receipt");
  expect((await json("show", "2")).waitingFor).toMatchObject([{ kind: "delay" }]);
});

postgresTest("list pages, and survives a reader that goes away", async () => {
  const { db, json, start } = await openApp();
  await addFailed(db, 1_500);
  const first = await json("list", "--status", "Failed", "--limit", "1000");
  const second = await json("list", "-s", "failed", "-l", "1000", "--after", first.next);
  expect(new Set([...first.jobs, ...second.jobs].map(({ id }) => id)).size).toBe(1_500);
  expect(second.next).toBeNull();

  const piped = start("list", "--json", "-l", "1000");
  piped.child.stdout.destroy();
  expect(await piped.ended).toMatchObject({ code: 0, stderr: "The config is loading.\n" });
});

postgresTest("payloads come from stdin and files, all or none", async () => {
  const { db, run, pipe, project } = await openApp();
  await project.write({ "one.json": '\ufeff{\r\n "a": "é"\r\n}\r\n' });
  const at = ["--run-at", "2030-01-31 9:00 UTC"];
  expect(await run("enqueue", "task", "--file", "one.json", ...at)).toMatchObject({ code: 0 });
  const many = await pipe("1\n2\n", "enqueue", "task", "-", "--lines");
  expect(many.stdout).toBe("Enqueued 2 task jobs.\n");

  const refused = await Promise.all([
    pipe("3\n{\n", "enqueue", "task", "-", "--lines"),
    pipe(Buffer.from('"é"', "latin1"), "enqueue", "task", "-"),
    run("enqueue", "send-receipt", '{"orderId": "1"}'),
    run("enqueue", "tusk"),
  ]);
  const reasons = ["Line 2 is not valid JSON", "not UTF-8", "payload.orderId", "  task\n"];
  expect(refused).toMatchObject(
    reasons.map((reason) => ({ code: 2, stdout: "", stderr: expect.stringContaining(reason) })),
  );
  expect(await db.select().from(jobs).orderBy(jobs.id)).toMatchObject([
    { payload: { a: "é" }, runAt: new Date("2030-01-31T09:00:00Z") },
    { payload: 1 },
    { payload: 2 },
  ]);
});

postgresTest("users' text reaches the terminal as text", async () => {
  const { db, queue, task, run } = await openApp();
  const text = "a\x1b[2J\x9b31m\u202e\r\nforged\x07";
  await task.enqueue(db, { [text]: text }, { uniqueKey: text });
  const [job] = await task.claim(db);
  await queue.fail(db, job, new Error(text, { cause: text }));
  await db.insert(jobs).values({ name: text, payload: 1 });

  const commands = ["stats", "list", "show 1", "show 1 --json", "doctor --tolerance 0"];
  const outputs = await Promise.all([
    ...commands.map((line) => run(...line.split(" "))),
    run("list", "--name", "unknown"),
    run("show", text.replace("\n", "")),
  ]);
  for (const { stdout, stderr } of outputs) {
    expect(stdout + stderr).toContain("a\\u001b[2J\\u009b31m\\u202e");
    expect(stdout + stderr).not.toMatch(/[^\n\P{Cc}]|\u202e|^forged/mu);
  }
  expect(JSON.parse(outputs[3].stdout).payload).toEqual({ [text]: text });
});

postgresTest("one job is changed at once, and the exit code says if it was not", async () => {
  const { db, run, task } = await openApp();
  await task.enqueueMany(db, [1, 2]);
  expect(await run("cancel", "1")).toMatchObject({ code: 0, stdout: "Cancelled 1 job.\n" });
  const [pending, missing] = await Promise.all([run("retry", "2"), run("cancel", "9")]);
  expect(pending).toMatchObject({ code: 1, stderr: expect.stringContaining("Job 2 is pending.") });
  expect(missing).toMatchObject({ code: 1, stderr: expect.stringContaining("no job 9") });
  expect(await statuses(db)).toEqual(["cancelled", "pending"]);
});

postgresTest(
  "with no terminal, a bulk change needs --yes and a filter that says something",
  async () => {
    const { db, run, json } = await openApp();
    await addFailed(db, 2, 40);
    await addFailed(db, 1);

    const refused = await Promise.all([
      run("retry", "--status", "failed"),
      run("retry", "1", "2"),
      run("retry", "--yes"),
      run("retry", "--yes", "--name", ""),
      run("retry", "--yes", "--all", "1"),
      run("prune", "--yes"),
      run("prune", "--yes", "--older-than", "1M"),
      run("prune", "--yes", "--older-than", "1y", "--older-than", "1s"),
    ]);
    expect(refused.map(({ code }) => code)).toEqual(Array(8).fill(2));
    expect(refused[0].stderr).toMatch(/retry 3 jobs.*--yes/);
    expect(await json("retry", "--all", "--dry-run")).toMatchObject({ matched: 3, changed: 0 });
    expect(await statuses(db)).toEqual(["failed", "failed", "failed"]);

    expect(await json("prune", "--older-than", "30 Days", "-y")).toMatchObject({
      matched: 2,
      changed: 2,
    });
    expect(await json("retry", "--name", "TASK", "-y")).toMatchObject({ matched: 1, changed: 1 });
    expect(await statuses(db)).toEqual(["pending"]);
  },
);

test.skipIf(!postgres || !hasScript)(
  "in a terminal it asks, and changes only what it counted",
  async () => {
    const { db, inTerminal } = await openApp();
    await addFailed(db, 2);
    const answer = async (keys: string, meanwhile = async () => {}) => {
      const program = inTerminal("retry --all");
      await program.printed(/retry 2 jobs\. Go on\? \[y\/N\]/);
      await meanwhile();
      program.child.stdin.write(keys);
      return (await program.ended).code;
    };
    expect(await Promise.all(["\r", "\x03", "\x04"].map((keys) => answer(keys)))).toEqual([
      1, 1, 1,
    ]);
    expect(await answer("Yes\r", () => addFailed(db, 1))).toBe(0);
    expect(await statuses(db)).toEqual(["pending", "pending", "failed"]);
  },
);

postgresTest("Ctrl-C ends a bulk change after its batch, with a true count", async () => {
  const { db, url, start } = await openApp();
  await addFailed(db, 2_500);
  const { code, stdout } = await withClient(url, async (client) => {
    await client.query("begin; lock jobs in share mode");
    const program = start("retry", "--all", "--yes");
    await eventually(async () => {
      const waits = await db.execute(sql`
        select from pg_stat_activity where datname = current_database() and wait_event = 'relation'`);
      expect(waits.rowCount).toBe(1);
    });
    program.child.kill("SIGINT");
    await program.printed(/Stopping after this batch/);
    await client.query("commit");
    return program.ended;
  });
  expect({ code, stdout }).toEqual({ code: 130, stdout: "Retried 1,000 jobs.\n" });
  expect(await db.$count(jobs, eq(jobs.status, "pending"))).toBe(1_000);
});

postgresTest("a workflow is worked by name, woken, sent a message and shown", async () => {
  const { db, queue, task, run, json } = await openApp();
  await queue.define("refund").enqueue(db);
  await task.enqueue(db);
  const work = () => json("work", "--drain", "--name", "Refund");
  await work();
  expect((await run("stats")).stdout).toMatch(
    /"refund" has 1 scheduled\. The next is job 1\. It sleeps/,
  );
  expect((await run("wake", "1")).stdout).toBe("Woke 1 job.\n");
  await work();

  const [awaiting, bad, unhandled] = await Promise.all([
    run("list", "--message", "Approval"),
    run("send", "1", "approval", '{"by": 1}'),
    run("work", "--name", "limited"),
  ]);
  expect(awaiting.stdout).toMatch(/^ *1 +refund .*awaits "approval"\n$/m);
  expect(bad).toMatchObject({ code: 2, stderr: expect.stringContaining("data.by") });
  expect(unhandled).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("It handles: task, refund"),
  });
  expect((await run("send", "1", "approval", '{"by": "ops"}', "--wait", "aks")).stderr).toContain(
    'no open wait "aks", so nothing was sent. Open now: "ask".',
  );
  expect(await json("send", "#1", "Approval", '{"by": "ops"}', "--wait", "ask")).toEqual({
    id: 1,
    message: "approval",
  });
  await work();
  expect((await run("show", "1")).stdout).toMatch(/ask \(got "approval"\)\s+{"by":"ops"}/);
  expect(await statuses(db)).toEqual(["completed", "pending"]);
});

postgresTest(
  "list takes a name and an age, run-now ends a delay, and schedules show trouble",
  async () => {
    const { db, task, run, json } = await openApp();
    await addFailed(db, 1, 3);
    await task.enqueue(db, 1, { delay: "1h" });
    const listed = async (...args) => (await json("list", ...args)).jobs.map(({ id }) => id);
    expect(
      await Promise.all([
        listed("Task", "--since", "2 days ago"),
        listed("--since", "2020-01-01 UTC"),
        listed("--status", "scheduled"),
        listed("limited"),
      ]),
    ).toEqual([[2], [2, 1], [2], []]);
    expect((await run("run-now", "2")).stdout).toBe("Brought forward 1 job.\n");

    await task.schedule(db, "nightly", {
      cron: "0 3 * * *",
      timeZone: "Europe/Berlin",
      payload: "fail",
    });
    await db.execute(sql`update job_schedules set next_tick_at = '2020-01-01'`);
    await run("work", "--drain");
    expect((await run("schedules")).stdout).toMatch(
      /^task +nightly +0 3 \* \* \* +\S+ 03:00 Europe\/Berlin .* 3 failed +3 failed\n\n.*went wrong: As asked/m,
    );
    expect(await listed("--error", "as asked")).toEqual([3]);
  },
);

postgresTest("retry --from forgets a step, and refuses one that no job has", async () => {
  const { db, queue, task, run } = await openApp();
  await task.enqueueMany(db, [["a", "b"], ["a"]], { maxAttempts: 1 });
  await queue
    .worker(db, { logger: false })
    .handle(task, async (job) => {
      for (const name of job.payload as string[]) await job.step(name, () => name);
      throw new Error("No");
    })
    .drain();

  const misspelt = await run("retry", "1", "--from", "c");
  expect(misspelt.code).not.toBe(0);
  expect(misspelt.stderr).toContain('a step named "c"');
  expect(await run("retry", "--all", "--from", "b", "--yes")).toMatchObject({
    code: 0,
    stdout: "Retried 1 job.\n",
    stderr: expect.stringContaining("1 without that step"),
  });
  expect(await statuses(db)).toEqual(["pending", "failed"]);
  expect(Object.keys(await stepsOf(db, 1))).toEqual(["a"]);
});
