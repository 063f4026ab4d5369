import { sql } from "drizzle-orm";
import { describe, expect } from "vitest";
import { range } from "../../support/queue-checks.js";
import { count } from "../../support/rows.js";
import { connect, openShop, postgresTest } from "../../support/shop.js";

describe("a uniqueKey that four clients keep enqueueing", () => {
  postgresTest.for([
    ["plain", {}, {}, 3],
    ["throttled", {}, { throttle: "1h" }, 1],
    ["under a limit", { limit: { concurrency: 1 } }, {}, 3],
    ["under a keyLimit", { keyLimit: { key: () => "tenant", concurrency: 1 } }, {}, 3],
    ["with a fifoKey", {}, { fifoKey: "line" }, 3],
  ])("keeps starting and finishing: %s", async ([, defined, options, wanted]) => {
    const { url, db, queue, worker } = await openShop();
    const job = queue.define("refresh", defined);
    const MOST_REQUESTS = 400;
    let requests = 0;
    let completed = 0;
    const running = worker({}, connect(url))
      .handle(job, ({ complete }) => complete(() => {}))
      .on("completed", () => completed++);

    const client = async () => {
      while (completed < wanted && requests < MOST_REQUESTS) {
        await db.transaction(async (tx) => {
          await job.enqueue(tx, null, { uniqueKey: "k", ...options });
          await tx.execute(sql`select pg_sleep(0.02)`); // the rest of the request
        });
        // By now the lock passes straight from one request to the next.
        if (++requests === 8) await running.start();
      }
    };
    await Promise.all(range(4).map(client));

    expect(completed).toBeGreaterThanOrEqual(wanted);
    expect(await count(db, "attempt > 1")).toBe(0);
  });
});
