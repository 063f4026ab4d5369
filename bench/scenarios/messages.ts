import { setTimeout as sleep } from "node:timers/promises";
import { createQueue } from "../../dist/esm/index.js";
import * as schema from "../../examples/shop/schema.js";
import type { Lab } from "../lab/lab.js";
import { median, now, percentile } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import { ours, ratio, type Scenario } from "./scenario.js";

const measure = (cause: "job" | "message") => (lab: Lab) =>
  withRun(lab, "ours", {}, async ({ db }) => {
    const queue = createQueue(schema);
    const [task, go] = [queue.define<typeof cause>("task"), queue.message("go")];
    let reached = (_at: number) => {};
    const worker = queue.worker(db).handle(task, async (job) => {
      if (job.payload === "message") await job.receive("wait", go);
      reached(now());
    });

    const warmUp = lab.scaled(30);
    const causes = Array(warmUp + lab.scaled(200)).fill(cause);
    const parked = cause === "message" ? await task.enqueueMany(db, causes) : [];
    await worker.drain();
    await worker.start();
    const waits: number[] = [];
    for (const n of causes.keys()) {
      await sleep(15 + ((n * 13) % 21));
      const reachedAt = new Promise<number>((resolve) => (reached = resolve));
      const start = now();
      await (parked[n] ? go.send(db, parked[n].id) : task.enqueue(db, cause));
      waits.push((await reachedAt) - start);
    }
    await worker.stop();
    return { p50: median(waits.slice(warmUp)), p99: percentile(waits.slice(warmUp), 0.99) };
  });

export const messages: Scenario = {
  id: "messages",
  title: "From a message to the line after `job.receive`",
  detail:
    "As `latency`, but with the worker in the sender's process. The time includes the handler's replay. Less is better.",
  units: { p50: "ms at p50", p99: "ms at p99" },
  contenders: [
    ours("message", "A message", measure("message")),
    ours("job", "A new job", measure("job")),
  ],
  summary: (median) => ratio(median("message", "p50") / median("job", "p50"), "a new job's wait"),
};
