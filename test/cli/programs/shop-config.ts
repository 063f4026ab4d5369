// The drizzle-jobs.config.ts of the app that most tests of the command use.

import { setTimeout as sleep } from "node:timers/promises";
import { createQueue, PermanentError } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";

// Neither of these may keep a command from ending, or spoil its output.
setInterval(() => {}, 1_000);
console.log("The config is loading.");

const db = drizzle(process.env.DATABASE_URL);
const queue = createQueue(schema);
queue.define("send-receipt", { payload: z.object({ orderId: z.number() }), link: (it) => it });
queue.define("limited", { limit: { rate: { max: 1, per: "1h" } } });
const task = queue.define<unknown>("task");
const refund = queue.define("refund");
const approval = queue.message("approval", z.object({ by: z.string() }));

const worker = queue
  .worker(db)
  .handle(task, async ({ payload, signal }) => {
    if (payload === "fail") throw new PermanentError("As asked");
    if (payload !== "until a signal" && payload !== "for ever") return;
    const signalled = new Promise((resolve) => process.once("SIGTERM", resolve));
    console.error(`Running ${payload}`);
    await signalled;
    await sleep(payload === "for ever" ? 1e9 : 100, undefined, { signal });
  })
  .handle(refund, async (job) => {
    await job.sleep("cool-off", "7d");
    await job.receive("ask", approval);
  });
export default { queue, db, worker };
