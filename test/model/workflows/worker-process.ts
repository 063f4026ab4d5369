// A worker that runs generated programs, and interrupts those of its own round as their plans say.
import type { Job } from "drizzle-jobs";
import { eq } from "drizzle-orm";
import { jobs } from "../../../examples/shop/schema.js";
import { queue } from "../../soak/workload.js";
import { appPool } from "../../support/app-pool.js";
import { input, tell, told } from "../../support/child.js";
import { Glitch, type Hooks, handlePrograms } from "./handler.js";
import type { Payload } from "./jobs.js";
import type { Plan } from "./plans.js";
import { stamp, write } from "./records.js";

// A job that is held at its point keeps its slot, and perhaps a transaction. Records must not wait for those.
const { db } = appPool("pg", input.url, 40);
const { db: outside } = appPool("pg", input.url, 5);
const worker = queue.worker(db, {
  concurrency: 200,
  lease: "5s",
  pollInterval: 100,
  logger: false,
});
// The test expects no output. Jobs fail by design, but the worker's own work must not.
worker.on("error", ({ error }) => console.error(error));

/** How often each job has come to the point of its plan. */
const arrivals = new Map<number, number>();
const held = new Map<number, () => void>();
const parked = new Set<number>();
let isStopping = false;

function hooksFor({ id, payload }: Job): Hooks {
  const { plan, past = [] } = payload as Payload<Plan>;
  if (!plan || plan.round !== input.round || plan.lap !== past.length) return {};
  const arrives = (): boolean => {
    arrivals.set(id, (arrivals.get(id) ?? 0) + 1);
    const isTime = arrivals.get(id) === plan.arrival;
    if (isTime) void tell("reached", { id, how: plan.how });
    return isTime;
  };
  if (plan.how === "throw") {
    return {
      mayThrow(node) {
        if (node === plan.node && arrives()) throw new Glitch("A read failed.");
      },
    };
  }
  return {
    at({ node, phase }) {
      if (node !== plan.node || phase !== plan.phase || !arrives()) return undefined;
      if (plan.how === "cancel") return cancelAndRetry(id);
      if (plan.how === "park" || isStopping) return undefined;
      return new Promise((resolve) => held.set(id, resolve));
    },
  };
}

async function cancelAndRetry(id: number): Promise<void> {
  const recorded = write(outside, id, { kind: "cut", ...stamp() });
  // The handler may be in a transaction that has locked the job, so it does not wait for the cancel.
  void cancelTwice(id).then((cancelled) => cancelled && queue.retry(db, eq(jobs.id, id)));
  await recorded;
}

/** Of two cancels at once, as after a double click, only one may have a follow-up. */
async function cancelTwice(id: number): Promise<boolean> {
  const counts = await Promise.all([1, 2].map(() => queue.cancel(db, eq(jobs.id, id))));
  const cancelled = counts.includes(1);
  if (cancelled) await write(outside, id, { kind: "cancelled", ...stamp() });
  return cancelled;
}

handlePrograms(worker, outside, hooksFor);
worker.on("started", ({ id }) => parked.delete(id));
worker.on("parked", ({ id }) => {
  parked.add(id);
  // The engine looks again only at jobs that were parked in the last five seconds of their worker. On a busy
  // machine a round takes longer, so the handler goes on before then, and has its job taken back.
  setTimeout(() => parked.has(id) && held.get(id)?.(), 3_000);
  return write(outside, id, { kind: "parked", ...stamp() });
});
for (const end of ["completed", "failed"] as const)
  worker.on(end, ({ id, name }) => name === "program" && tell("ended", { id }));

await tell("loaded");
await told("start");
await worker.start();

const { grace } = await told<{ grace: number }>("stop");
isStopping = true;
const stopped = worker.stop({ grace });
// A handler whose job is parked stays in its plain await, and so ends with the process.
for (const [id, release] of held) if (grace > 0 && !parked.has(id)) release();
await stopped;
process.exit(0);
