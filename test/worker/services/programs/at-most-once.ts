import { createQueue } from "drizzle-jobs";
import * as schema from "../../../../examples/shop/schema.js";
import { appPool } from "../../../support/app-pool.js";
import { input, tell } from "../../../support/child.js";

const queue = createQueue(schema);
const pay = queue.define("pay", { maxLostWorkers: 1, onFailed: queue.define("undo") });
await queue
  .worker(appPool("pg", input.url, 3).db, { lease: 300, concurrency: 2 })
  .handle(pay, async ({ id }) => {
    await tell("started", { id });
    await new Promise(() => {});
  })
  .start();
