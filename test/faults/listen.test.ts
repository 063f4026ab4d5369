import { describe, expect } from "vitest";
import { POOLED_DRIVERS } from "../support/app-pool.js";
import { postgresTest } from "../support/shop.js";
import { logs, openScene, openWholePool, proxyTo } from "./scene.js";

const LISTEN = /listen "drizzle_jobs:jobs"/;
const NOTIFICATION = /drizzle_jobs:jobs\0return\0/;
// A prepared statement is sent without its text, so a poll is known by its answer.
const POLL = /"readOnly" : false/;

describe.for(POOLED_DRIVERS)("on %s", (driver) => {
  postgresTest.for(["cut", "stall"] as const)(
    "after a %s of the LISTEN connection, polling covers the gap until it is back",
    async (damage) => {
      const { url, startWorker, enqueue } = await openScene({ driver });
      const proxy = await proxyTo(url);
      const options = { lease: "3s", pollInterval: 100 } as const;
      const worker = await startWorker({ url: proxy.url, poolSize: 1, worker: options });

      proxy.newcomers = "cut"; // the pool's one connection stays
      await proxy.next("request", LISTEN, damage);
      await worker.message("completed", { id: await enqueue("return") });

      const listening = proxy.next("reply", /LISTEN\0/);
      proxy.newcomers = undefined;
      await listening;
      const notified = proxy.next("reply", NOTIFICATION);
      const id = await enqueue("return");
      await notified;
      await worker.message("completed", { id });
    },
  );

  postgresTest("a worker looks for jobs as soon as it listens again", async () => {
    const { url, startWorker, enqueue } = await openScene({ driver });
    const proxy = await proxyTo(url);
    const worker = await startWorker({ url: proxy.url });
    // With no idle connection, postgres.js would queue the claim behind the stalled poll.
    await openWholePool(worker);
    // For the next 30 seconds, no poll can find the job.
    await proxy.next("reply", POLL, "stall");

    proxy.newcomers = "cut";
    await proxy.next("request", LISTEN, "cut");
    const id = await enqueue("return");
    proxy.newcomers = undefined;

    await worker.message("completed", { id });
    expect(logs(worker).join()).not.toMatch(/could not look for jobs/);
  });
});
