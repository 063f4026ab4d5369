import { describe, expect } from "vitest";
import { withClient } from "../../support/databases.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { range } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, onJobUpdate, rows, states, untilCount } from "../../support/rows.js";
import { connect, openShop, postgres, postgresTest } from "../../support/shop.js";

const onServer = (text) => withClient(postgres.url, (client) => client.query(text));

describe("health", () => {
  const unwell = (worker, cause) =>
    eventually(() =>
      expect(worker.health()).toMatchObject({
        alive: true,
        connected: false,
        problem: expect.stringMatching(cause),
      }),
    );
  const well = (worker) =>
    eventually(() => expect(worker.health()).toEqual({ alive: true, connected: true, running: 0 }));

  postgresTest.for([
    ["with a job due", 1],
    ["with no job due", 0],
  ])("names a database that has become read-only, %s", async ([, due]) => {
    const { url, db, queue, worker } = await openShop({ application_name: "app" });
    const name = new URL(url).pathname.slice(1);
    const job = queue.define("job");
    const running = worker({ pollInterval: 50 }, connect(url, { application_name: "worker" }));
    await running.handle(job, () => {}).start();
    await well(running);

    // The app's connection is older than the setting, and so can still write.
    await rows(db, "select");
    const setReadOnly = async (value) => {
      await onServer(`alter database ${name} set default_transaction_read_only = ${value}`);
      await onServer(`select pg_terminate_backend(pid, 10000) from pg_stat_activity
        where datname = '${name}' and application_name <> 'app'`);
    };
    await setReadOnly("on");
    if (due) await job.enqueue(db);
    await unwell(running, /read-only/);

    await setReadOnly("off");
    await untilCount(db, "status = 'completed'", due);
    await well(running);
  });

  postgresTest("names the cause while one name's claims fail, and other names go on", async () => {
    const { db, queue, worker } = await openShop();
    const [broken, mail] = ["broken", "mail"].map((name) => queue.define(name));
    await onJobUpdate(db, "new.name = 'broken'", "raise 'against app_rule'");
    await broken.enqueue(db);
    const running = worker({ pollInterval: 50 })
      .handle(broken, () => {})
      .handle(mail, () => {});
    await Promise.all([nextEvents(running, "error"), running.start()]);

    await Promise.all([nextEvents(running, "completed", 3), mail.enqueueMany(db, range(3))]);
    expect(running.health()).toMatchObject({
      connected: false,
      problem: expect.stringMatching(/app_rule/),
    });

    await rows(db, "drop trigger app_rule on jobs");
    await allFinished(db);
    await well(running);
    expect(await states(db)).toEqual(Array(4).fill(AT_FIRST_TRY));
  });
});

describe("the log", () => {
  const letters = (n) => n.toString(26).replace(/\d/g, (digit) => "qrstuvwxyz"[digit]);

  postgresTest.for([
    ["alike", (id) => `no answer for order ${id}`, 15],
    ["each in other words", (id) => `no answer from ${letters(id)}.example`, 40],
  ])("sums up 1,000 jobs that fail %s", async ([, message, most]) => {
    const { db, queue, worker, logs } = await openShop();
    const job = queue.define("job", { maxAttempts: 1 });
    const rare = queue.define("rare", { maxAttempts: 1 });
    await job.enqueueMany(db, range(1_000));
    const flood = gate();
    let failed = 0;
    await rare.enqueue(db);
    await worker()
      .handle(job, ({ id }) => Promise.reject(new Error(message(id))))
      .handle(rare, () => flood.opened.then(() => Promise.reject(new Error("disk full"))))
      .on("failed", () => ++failed === 1_000 && flood.open())
      .drain();

    expect(logs.length).toBeLessThan(most);
    expect(logs).toContainEqual(expect.stringMatching(/^Job .*disk full/));
    const told = logs.map((line) => Number(/^(\d+) more like this/.exec(line)?.[1] ?? 1));
    expect(told.reduce((sum, lines) => sum + lines)).toBe(1_001);
  });
});
