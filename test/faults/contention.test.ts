import { describe, expect } from "vitest";
import { POOLED_DRIVERS } from "../support/app-pool.js";
import { postgresTest } from "../support/shop.js";
import { expectUnharmed, logs, openScene, RENEWED } from "./scene.js";

const FIRST_RUN = { status: "completed", attempt: 1, failures: 0, lost: 0 };

describe.for(POOLED_DRIVERS)("on %s", (driver) => {
  postgresTest.for([1, 3])(
    "handlers that hold their share of a pool of %i, or wait for it, keep their leases",
    async (size) => {
      const { enqueue, enqueueMany, startWorker, states, outlastLease } = await openScene({
        driver,
      });
      const plain = await enqueue("wait");
      const worker = await startWorker({ poolSize: size, worker: RENEWED });
      await worker.message("waiting", { id: plain });
      const ids = await enqueueMany("credit, then wait", size + 1);
      await worker.atLeast(1 + Math.max(size - 1, 1), "waiting");
      const rival = await startWorker({ worker: RENEWED, waits: false });

      worker.send(`go ${plain}`);
      await worker.message("completed", { id: plain });
      await outlastLease(ids[0]);
      await Promise.all(
        ids.map(async (id) => {
          await worker.message("waiting", { id });
          worker.send(`go ${id}`);
          await worker.message("completed", { id });
        }),
      );

      expect(await states(ids)).toEqual(ids.map(() => ({ ...FIRST_RUN, credits: 1 })));
      expect(rival.messages("started")).toEqual([]);
      await expectUnharmed(worker);
    },
  );

  postgresTest("a job whose handler swallows an SQL error is not completed", async () => {
    const { enqueue, startWorker, state } = await openScene({ driver });
    const id = await enqueue("swallow an error", { maxAttempts: 2 });
    const worker = await startWorker();

    await worker.message("failed", { id });
    expect(await state(id)).toMatchObject({ status: "failed", failures: 2, credits: 0 });
    expect(worker.messages("completed")).toEqual([]);
    expect(logs(worker).at(-1)).toMatch(/its error was caught/);
    await expectUnharmed(worker);
  });
});

postgresTest("a lock on one running job's row holds up no other job", async () => {
  const scene = await openScene();
  const [locked, quick, slow] = await scene.enqueueMany("wait", 3);
  const worker = await scene.startWorker({ worker: RENEWED });
  await worker.atLeast(3, "waiting");
  const rival = await scene.startWorker({ worker: RENEWED, waits: false });
  const app = await scene.connect();
  await app.query(`begin; select from jobs where id = ${locked} for update`);

  worker.send(`go ${locked}`);
  worker.send(`go ${quick}`);
  await worker.message("completed", { id: quick });
  await scene.outlastLease(slow);
  const alive = await scene.query(
    "select id::int from jobs where locked_until > now() and id = $1",
    slow,
  );
  expect(alive).toEqual([{ id: slow }]);
  worker.send(`go ${slow}`);
  await worker.message("completed", { id: slow });

  await app.query("commit");
  await worker.message("completed", { id: locked });
  expect(await scene.states([locked, quick, slow])).toMatchObject([
    FIRST_RUN,
    FIRST_RUN,
    FIRST_RUN,
  ]);
  expect(rival.messages("started")).toEqual([]);
});
