import { expect } from "vitest";
import { shopWithOrders } from "../../support/deadlocks.js";
import { range } from "../../support/queue-checks.js";
import { rows, untilCount } from "../../support/rows.js";
import { postgresTest } from "../../support/shop.js";
import { begin } from "../../support/transactions.js";

async function oldJobs(references) {
  const shop = await shopWithOrders();
  const { db, queue, worker } = shop;
  const running = worker({ pollInterval: 50 });
  for (const name of ["a", "b"]) {
    const job = queue.define(name, { retention: "1s" });
    await job.enqueueMany(db, range(1_200));
    running.handle(job, () => {});
  }
  await rows(
    db,
    `update jobs set status = 'completed', finished_at = now() - interval '1 day';
     create table exports (job_id bigint constraint export_of_job references ${references})`,
  );
  return { ...shop, running };
}

postgresTest.for(["cascade", "set null"])(
  "retention gives way to a locked row that it would %s",
  async (action) => {
    const { url, db, running, logs } = await oldJobs(`jobs on delete ${action}`);
    await rows(db, "insert into exports values (1)");
    const app = await begin(url);
    await rows(app.tx, "select from exports for update");

    await running.start();
    await untilCount(db, "true", 1);
    expect(await rows(app.tx, "select id::int from jobs for update")).toEqual([{ id: 1 }]);
    await app.commit();

    await untilCount(db, "true", 0);
    expect(logs).toEqual([]);
  },
);

postgresTest.for(["jobs", "jobs deferrable initially deferred"])(
  "retention goes round a foreign key to %s, and names it once",
  async (references) => {
    const { db, running, logs } = await oldJobs(references);
    await rows(db, "insert into exports values (1), (700), (1300)");
    await running.start();
    await untilCount(db, "true", 3);

    // That this job goes too shows that a later pass has met the kept ones again.
    await rows(
      db,
      `insert into jobs (name, payload, status, finished_at)
       values ('a', '0', 'completed', now() - interval '1 hour')`,
    );
    await untilCount(db, "true", 3);
    await running.stop();
    expect(logs).toEqual([expect.stringContaining("export_of_job")]);
  },
);
