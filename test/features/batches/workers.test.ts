import { expect } from "vitest";
import { gate } from "../../support/events.js";
import { launch } from "../../support/processes.js";
import { expireLeases, range, statuses } from "../../support/queue-checks.js";
import { AT_FIRST_TRY, addOrders, count, states, totals } from "../../support/rows.js";
import { postgresTest } from "../../support/shop.js";
import { openBatches } from "./support.js";

const program = new URL("programs/credit.ts", import.meta.url);

async function shopWithJobs(jobs: number) {
  const shop = await openBatches({ maxAttempts: 1 });
  await addOrders(shop.db, jobs);
  await shop.add(range(jobs));
  return shop;
}

postgresTest.for([undefined, (n) => n % 7])(
  "two workers share a backlog, and each job runs once (by: %o)",
  async (by) => {
    const { db, add, batcher, seen } = await openBatches();
    await add(range(2_000));
    const working = [gate(), gate()];
    const workers = working.map(({ open }) => {
      const meet = () => {
        open();
        return Promise.all(working.map(({ opened }) => opened));
      };
      return batcher(meet, { size: 25, by }, { concurrency: 3 });
    });
    await Promise.all(workers.map((worker) => worker.drain()));
    expect(seen.flat().sort((a, b) => a - b)).toEqual(range(2_000));
    expect(await count(db, "status = 'completed' and attempt = 1")).toBe(2_000);
  },
);

postgresTest(
  "a process killed inside batch.complete leaves no write, and loses no job",
  async () => {
    const { url, db } = await shopWithJobs(5);
    const child = launch(program, { url, hang: true });
    await child.message("written");
    await child.kill();
    expect(await totals(db)).toEqual(Array(5).fill(0));

    await expireLeases(db);
    const next = launch(program, { url });
    await next.exited;
    expect(next.messages("written")).toMatchObject([{ ids: [1, 2, 3, 4, 5] }]);
    expect(await totals(db)).toEqual(Array(5).fill(1));
    expect(await states(db)).toEqual(Array(5).fill({ ...AT_FIRST_TRY, attempt: 2, lost: 1 }));
  },
);

postgresTest(
  "a job that kills its process runs alone after two losses, and fails alone",
  async () => {
    const { url, db } = await shopWithJobs(4);
    const fatal = [];
    for (;;) {
      const child = launch(program, { url, killer: 2 });
      if ((await child.exited).signal === null) break;
      fatal.push(child.messages("written").at(-1).ids);
      await expireLeases(db);
    }
    expect(fatal).toEqual([[1, 2, 3, 4], [1, 2, 3, 4], [2]]);
    expect(await statuses(db)).toEqual(["completed", "failed", "completed", "completed"]);
    expect(await totals(db)).toEqual([1, 0, 1, 1]);
  },
);
