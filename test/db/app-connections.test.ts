import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { connect, openShop, postgresTest } from "../support/shop.js";

postgresTest("a row that the database refuses costs the app's pool no connection", async () => {
  const { db, queue, worker } = await openShop();
  await db.execute(sql`alter table jobs add check (status <> 'completed' or payload <> '3')`);
  const job = queue.define("job");
  await job.enqueueMany(db, [1, 2, 3, 4]);
  let closed = 0;
  db.$client.on("remove", () => closed++);

  await worker()
    .handle(job, () => {})
    .drain();
  const { rows } = await db.execute(sql`select status from jobs order by id`);
  expect(rows.map((row) => row.status)).toEqual(["completed", "completed", "failed", "completed"]);
  expect(closed).toBe(0);
});

// pg 8 warns of a query that is sent while another waits, and pg 9 is to refuse it.
postgresTest("a job's transaction gives pg one query at a time", async () => {
  const { url, db, queue, worker } = await openShop();
  const watched = connect(url);
  let [underWay, most] = [0, 0];
  watched.$client.on("acquire", (client) => {
    client.watched ??= client.query;
    client.query = (...args) => {
      const answer = client.watched(...args);
      if (!args[0].text?.includes("pg_sleep")) return answer;
      most = Math.max(most, ++underWay);
      return answer.finally(() => underWay--);
    };
  });
  const job = queue.define("job");
  await job.enqueue(db, null);

  const naps = (tx) => Promise.all([1, 2, 3].map(() => tx.execute(sql`select pg_sleep(0)`)));
  await worker({}, watched)
    .handle(job, (job) => job.complete(naps))
    .drain();
  expect(most).toBe(1);
});
