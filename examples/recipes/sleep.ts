// Three days pass between two mails. The test helpers move the clock, so the recipe need not wait.
import { testQueue } from "drizzle-jobs/testing";
import { close, db, queue } from "./setup.js";

const onboard = queue.define<{ customer: string }>("onboard");
await onboard.enqueue(db, { customer: "Ada" });

const worker = queue.worker(db).handle(onboard, async (job) => {
  await job.step("welcome", () => console.log(`Welcome, ${job.payload.customer}`));
  await job.sleep("settle in", "3d");
  await job.step("tips", () => console.log("Here are some tips"));
});

const t = testQueue(queue, db);
for (const day of [2, 4]) {
  await t.advance("2d", worker);
  console.log(`Day ${day}`);
}
await close();

// Prints:
// Welcome, Ada
// Day 2
// Here are some tips
// Day 4
