// When the last attempt fails, another job tells the customer why.
import { close, db, queue } from "./setup.js";

const apologize = queue.define<{ customer: string }>("apologize");
const ship = queue.define<{ customer: string }>("ship", {
  maxAttempts: 2,
  backoff: 0,
  onFailed: apologize,
});
await ship.enqueue(db, { customer: "Ada" });

await queue
  .worker(db, { logger: false })
  .handle(ship, (job) => {
    console.log(`Attempt ${job.attempt} of ${job.maxAttempts}`);
    throw new Error("Out of stock");
  })
  .handle(apologize, async (job) => {
    const [failed] = await job.parents();
    console.log(`Sorry, ${job.payload.customer}: ${failed?.error?.message}`);
  })
  .drain();
await close();

// Prints:
// Attempt 1 of 2
// Attempt 2 of 2
// Sorry, Ada: Out of stock
