import { expect, test } from "vitest";
import { gate } from "../../support/events.js";
import type { Cases } from "../suite.js";

export default ((setup, open) => {
  /** Drains one job with `handler`, which gets a way to credit an order. Gives what was stored. */
  async function run(handler, options = {}) {
    const app = await open({ max: 1 });
    const { db, queue, worker, orm, schema, rows } = app;
    const { orders } = schema;
    const credit = (tx) => tx.update(orders).set({ credits: orm.sql`${orders.credits} + 1` });
    const job = queue.define("credit", { backoff: "1h", ...options });
    await db.insert(orders).values({ id: 1 });
    await job.enqueue(db);
    await worker()
      .handle(job, (running) => handler(running, credit, app))
      .drain();

    const stored = async () => ({
      credits: (await rows(orders))[0].credits,
      status: (await rows())[0].status,
      errors: (await rows(schema.jobAttempts)).map(({ error }) => error),
    });
    return { ...(await stored()), stored };
  }

  if (setup.embedded) {
    test("a query on db inside job.complete fails, and says to use tx", async () => {
      const { credits, errors } = await run((job, credit, { db }) =>
        job.complete(() => credit(db)),
      );
      expect(credits).toBe(0);
      expect(JSON.stringify(errors)).toMatch(/Use `tx`|INSIDE its own transaction/);
    });
  }

  if (!setup.transactions) {
    test("job.complete says that the driver has no transactions", async () => {
      const { credits, errors } = await run((job, credit) => job.complete(credit));
      expect(credits).toBe(0);
      expect(errors).toMatchObject([
        { code: "UNSUPPORTED", message: expect.stringContaining("Return from the handler") },
      ]);
    });
    return;
  }

  test("job.complete commits its writes, with the app's relations and savepoints", async () => {
    const outcome = await run((job, credit) =>
      job.complete(async (tx) => {
        await tx.transaction(credit);
        const undone = tx.transaction(async (inner) => {
          await credit(inner);
          inner.rollback();
        });
        await expect(undone).rejects.toThrow("Rollback");
        expect(await tx.query.orders.findFirst({ with: { jobs: true } })).toEqual({
          id: 1,
          credits: 1,
          jobs: [],
        });
      }),
    );
    expect(outcome).toMatchObject({ credits: 1, status: "completed", errors: [] });
  });

  test("job.complete rolls back when its callback throws", async () => {
    const outcome = await run((job, credit) =>
      job.complete(async (tx) => {
        await credit(tx);
        throw new Error("Declined");
      }),
    );
    expect(outcome).toMatchObject({
      credits: 0,
      status: "pending",
      errors: [{ message: "Declined" }],
    });
  });

  test("job.complete does not complete after a swallowed SQL error", async () => {
    const outcome = await run((job, credit, { orm }) =>
      job.complete(async (tx) => {
        await credit(tx);
        await tx.execute(orm.sql`select 1 / 0`).catch(() => {});
      }),
    );
    expect(outcome).toMatchObject({ credits: 0, status: "pending", errors: [{}] });
  });

  test("job.complete rolls back when the job is no longer held", async () => {
    let refusal: unknown;
    const outcome = await run((job, credit, { schema }) =>
      job
        .complete(async (tx) => {
          await credit(tx);
          await tx.update(schema.jobs).set({ leaseToken: crypto.randomUUID() });
        })
        .catch((error) => {
          refusal = error;
        }),
    );
    expect(refusal).toMatchObject({ code: "LEASE_LOST" });
    expect(outcome.credits).toBe(0);
  });

  test("job.complete wins over a cancel in its own transaction", async () => {
    const outcome = await run((job, credit, { queue }) =>
      job.complete(async (tx) => {
        await credit(tx);
        await queue.cancel(tx, job.id);
      }),
    );
    expect(outcome).toMatchObject({ credits: 1, status: "completed" });
  });

  test("job.complete rolls back at a timeout, and frees a pool of one", async () => {
    const resume = gate();
    let late: Promise<unknown> | undefined;
    const outcome = await run(
      (job, credit) =>
        job.complete(async (tx) => {
          late = resume.opened.then(() => credit(tx));
          await credit(tx);
          await new Promise(() => {});
        }),
      { timeout: 300 },
    );
    const timedOut = { credits: 0, status: "pending", errors: [{ code: "TIMED_OUT" }] };
    expect(outcome).toMatchObject(timedOut);

    // On a busy machine the timeout can come before the transaction, and then nothing is late.
    resume.open();
    await late?.catch(() => {});
    expect(await outcome.stored()).toMatchObject(timedOut);
  });

  test("a tx that is used after its end throws, and writes nothing", async () => {
    const late = [];
    const outcome = await run(async (job, credit) => {
      const kept = [];
      const prepared = [];
      await job.complete(async (tx) => {
        kept.push(tx);
        prepared.push(credit(tx).prepare("credit"));
        await tx.transaction(async (savepoint) => void kept.push(savepoint));
      });
      const attempt = async (use) => await use();
      for (const tx of kept) {
        late.push(await attempt(() => credit(tx)).catch((error) => error));
        late.push(await attempt(() => tx.transaction(credit)).catch((error) => error));
      }
      late.push(await attempt(() => prepared[0].execute()).catch((error) => error));
    });
    expect(late).toEqual(Array(5).fill(expect.any(Error)));
    expect(late[0]).toMatchObject({ code: "ALREADY_SETTLED" });
    expect(outcome).toMatchObject({ credits: 0, status: "completed" });
  });
}) satisfies Cases;
