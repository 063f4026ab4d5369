import { setTimeout as sleep } from "node:timers/promises";
import { appPool } from "../support/app-pool.js";
import { input, tell, told } from "../support/child.js";
import { loadWorkloads, queue } from "./workload.js";

const pool = appPool(input.driver, input.url, input.poolSize);
const worker = queue.worker(pool.db, { lease: input.lease, logger: false });
for (const workload of await loadWorkloads()) workload.handle(worker, pool.db);

let completed = 0;
worker.on("completed", () => completed++);

let freezeAtNextJob = false;
worker.on("started", ({ id }) => {
  if (!freezeAtNextJob) return;
  freezeAtNextJob = false;
  void tell("frozen", { id }); // a small message is written at once
  process.kill(process.pid, "SIGSTOP");
});

process.on("message", (message: { type: string; on: boolean }) => {
  if (message.type === "freeze at next job") freezeAtNextJob = message.on;
  if (message.type === "measure") void measure();
});

// A socket stays listed while it closes, beside its replacement. A leaked one is in every sample.
async function measure() {
  let sockets = Number.POSITIVE_INFINITY;
  for (let sample = 0; sample < 5; sample++) {
    const listed = process.getActiveResourcesInfo().filter((kind) => kind === "TCPSocketWrap");
    sockets = Math.min(sockets, listed.length);
    await sleep(20);
  }
  gc();
  await tell("measured", { completed, heap: process.memoryUsage().heapUsed, sockets });
}

await worker.start();
await tell("ready");

await told("stop");
await worker.stop();
await pool.occupy(async () => {});
await pool.end();
