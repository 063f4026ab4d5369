// A summary goes out although one part fails. One worker slot is enough, because the caller
// does not hold a slot while it waits for its children.
import { z } from "zod";
import { close, db, queue } from "./setup.js";

const summary = queue.define<string[]>("summary");
const count = queue.define("count", { payload: z.string(), result: z.number(), maxAttempts: 1 });
const mail = queue.define("mail", { payload: z.number(), result: z.string() });
await summary.enqueue(db, ["north", "", "south-east"]);

await queue
  .worker(db, { concurrency: 1, logger: false })
  .handle(summary, async (job) => {
    const parts = await job.callMany("regions", count, job.payload);
    const total = parts.reduce((sum, { result = 0 }) => sum + result, 0);
    const receipt = await job.call("report", mail, total);
    console.log(parts.map((part) => part.result ?? part.error?.message).join(", "));
    console.log(receipt);
  })
  .handle(count, ({ payload }) => {
    if (!payload) throw new Error("No such region");
    return payload.length;
  })
  .handle(mail, ({ payload }) => `Mailed a total of ${payload}`)
  .drain();
await close();

// Prints:
// 5, No such region, 10
// Mailed a total of 15
