// The request's user is passed to the job that the request enqueues, and from there to the next job.
import { AsyncLocalStorage } from "node:async_hooks";
import { createQueue } from "drizzle-jobs";
import * as schema from "../shop/schema.js";
import { close, db } from "./setup.js";

const request = new AsyncLocalStorage<{ user: string }>();
const queue = createQueue(schema, { context: () => request.getStore() });
const exportData = queue.define("export-data");
const mailLink = queue.define("mail-link");

await request.run({ user: "Ada" }, () => exportData.enqueue(db));

await queue
  .worker(db)
  .use((job, next) => (job.context ? request.run(job.context, next) : next()))
  .use((job, next) => {
    console.log(`${job.name} for ${request.getStore()?.user}`);
    return next();
  })
  .handle(exportData, () => mailLink.enqueue(db))
  .handle(mailLink, () => {})
  .drain();
await close();

// Prints:
// export-data for Ada
// mail-link for Ada
