// Calls run one at a time, each tenant gets three an hour, and the tenants take turns.
import { close, db, queue } from "./setup.js";

const callApi = queue.define<{ tenant: string }>("call-api", {
  limit: { concurrency: 1 },
  keyLimit: { key: (payload) => payload.tenant, rate: { max: 3, per: "1h" } },
});

await callApi.enqueueMany(db, Array(100).fill({ tenant: "big" }));
await callApi.enqueueMany(db, Array(2).fill({ tenant: "small" }));

const served: string[] = [];
await queue
  .worker(db)
  .handle(callApi, (job) => served.push(job.payload.tenant))
  .drain();
console.log(served.join(", "));
await close();

// Prints:
// big, small, big, small, big
