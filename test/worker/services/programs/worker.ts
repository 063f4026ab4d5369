import { setTimeout as sleep } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import * as schema from "../../../../examples/shop/schema.js";
import { appPool } from "../../../support/app-pool.js";
import { input, tell } from "../../../support/child.js";

const queue = createQueue(schema);
const log = (text) => void tell("log", { text });
const worker = queue.worker(appPool("pg", input.url, 5).db, {
  ...input.worker,
  logger: { warn: log, error: log },
});

let running = 0;
worker.handle(queue.define("export"), async ({ id, payload }) => {
  await tell("started", { id, beside: running++ });
  await (input.exportsEnd && payload !== "endless" ? sleep(100) : new Promise(() => {}));
  running--;
});

worker.handle(queue.define("compute", input.compute), async ({ payload }) => {
  await tell("computing");
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, payload);
});

await worker.start();
await tell("ready");
