import { expect, test } from "vitest";
import { withClient } from "../../support/databases.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import type { Cases } from "../suite.js";

const OTHERS = `pg_stat_activity
  where datname = current_database() and backend_type = 'client backend'
    and pid <> pg_backend_pid()`;

const ask = (url: string, query: string) =>
  withClient(url, async (client) => (await client.query(query)).rows);

export default ((setup, open) => {
  if (setup.embedded || !setup.transactions) return;

  test("leases are renewed while a handler holds the app's only connection", async () => {
    const { db, url, queue, worker, rows, errors } = await open({ max: 1 });
    const job = queue.define("greedy");
    const [holding, done] = [gate(), gate()];
    const holder = worker({ lease: 300 }).handle(job, () =>
      db.transaction(() => {
        holding.open();
        return done.opened;
      }),
    );
    const completed = nextEvents(holder, "completed");
    await job.enqueue(db);
    await holder.start();
    await holding.opened;

    const outlived = "select from jobs where locked_until > locked_at + interval '700 ms'";
    await eventually(async () => expect(await ask(url, outlived)).toHaveLength(1));
    done.open();
    await completed;
    expect(await rows()).toMatchObject([{ status: "completed", attempt: 1 }]);
    errors.length = 0; // on a busy machine, a poll may have given up waiting for the pool
  });

  test("a stopped worker leaves no connection open", async () => {
    const { db, url, close, queue, worker } = await open();
    const job = queue.define("tidy");
    const tidy = worker().handle(job, ({ payload, complete }) => payload && complete(() => {}));
    const completed = nextEvents(tidy, "completed", 4);
    await job.enqueueMany(db, [true, false, true, false]);
    await tidy.start();
    await completed;

    await tidy.stop();
    await close();
    await eventually(async () => expect(await ask(url, `select from ${OTHERS}`)).toEqual([]));
  });

  test("when job.complete loses its connection, nothing that it writes counts", async () => {
    const { db, url, queue, worker, orm, schema, rows, errors } = await open({ max: 1 });
    const job = queue.define("cut", { backoff: "1h" });
    const [inside, resume, wrote] = [gate<number>(), gate(), gate()];
    const victim = worker().handle(job, ({ complete }) =>
      complete(async (tx) => {
        const pid = orm.sql`pg_backend_pid()`;
        inside.open((await tx.select({ pid }).from(schema.jobs))[0].pid);
        await resume.opened;
        try {
          await tx.insert(schema.orders).values({ id: 1 });
        } finally {
          wrote.open();
        }
      }),
    );
    await job.enqueue(db);
    const drained = victim.drain();

    const backend = `pg_stat_activity where pid = ${await inside.opened}`;
    await ask(url, `select pg_terminate_backend(pid) from ${backend}`);
    await eventually(async () => expect(await ask(url, `select from ${backend}`)).toEqual([]));
    // postgres.js reconnects in place, under the transaction's feet, when the pool is next used.
    if (setup.name.startsWith("postgres.js")) await eventually(() => rows());
    resume.open();
    await Promise.all([wrote.opened, drained]);

    expect(await rows(schema.orders)).toEqual([]);
    expect(await rows()).toMatchObject([{ status: "pending", failures: 0 }]);
    errors.length = 0; // the pool may report the connection too
  });

  if (!setup.pooled) return;

  test("a worker carries on after all its connections are cut", async () => {
    const { db, url, queue, worker, errors } = await open();
    const job = queue.define("hardy");
    const hardy = worker({ pollInterval: 50 }).handle(job, () => {});
    const first = nextEvents(hardy, "completed");
    await job.enqueue(db);
    await hardy.start();
    await first;

    const second = nextEvents(hardy, "completed");
    await ask(url, `select pg_terminate_backend(pid) from ${OTHERS}`);
    const [{ id }] = await ask(
      url,
      "insert into jobs (name, payload) values ('hardy', '1') returning id::int",
    );
    expect(await second).toMatchObject([{ id }]);
    await hardy.stop();
    errors.length = 0; // a query that was cut is reported
  });
}) satisfies Cases;
