// Two kinds of job call one outside API, which takes three calls an hour in all.
import { testQueue } from "drizzle-jobs/testing";
import { close, db, queue } from "./setup.js";

const limit = { group: "crm", rate: { max: 3, per: "1h" } };
const pull = queue.define("pull", { limit });
const push = queue.define("push", { limit });
await pull.enqueueMany(db, [1, 2]);
await push.enqueueMany(db, [1, 2]);

let calls = 0;
const worker = queue
  .worker(db)
  .handle(pull, () => calls++)
  .handle(push, () => calls++);

await worker.drain();
console.log(`Calls at once: ${calls}`);
await testQueue(queue, db).advance("61m", worker);
console.log(`An hour later: ${calls}`);
await close();

// Prints:
// Calls at once: 3
// An hour later: 4
