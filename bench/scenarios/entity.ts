import { EventEmitter, once } from "node:events";
import { createQueue } from "../../dist/esm/index.js";
import * as schema from "../../examples/shop/schema.js";
import { now } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import { COUNTED, countBuffers } from "../lab/statements.js";
import { each, ratio, type Scenario } from "./scenario.js";

/** How many messages the job takes between two restarts. */
const ROUND = 20;
/** How many are sent in one commit on the way to a stretch. An inbox holds 1,000. */
const BURST = 100;

export const entity: Scenario = {
  id: "entity",
  title: "An entity's 100th message and its 100,000th",
  detail:
    "One job, which `sendOrEnqueue` feeds, restarts after every 20 messages. Each figure is the mean of the 500 messages from there on, sent one at a time, from the send until the job is parked again. A vacuum and a checkpoint precede both stretches. Less is better.",
  units: {
    lateMs: "ms at 100,000",
    earlyMs: "ms at 100",
    lateBuffers: "buffers at 100,000",
    earlyBuffers: "buffers at 100",
    lateWal: "kB of WAL at 100,000",
    earlyWal: "kB of WAL at 100",
  },
  rounds: 1,
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, { settings: COUNTED }, async (run) => {
      const queue = createQueue(schema);
      const [counter, added] = [queue.define<number>("counter"), queue.message<number>("added")];
      const changes = new EventEmitter();
      const count = ROUND * lab.scaled(25);
      // One job takes its messages one after the other, so this needs many minutes.
      const [early, late] = [100, ROUND * lab.scaled(5_000)];
      let [key, sent, received] = ["", 0, 0];

      const worker = queue.worker(run.db).handle(counter, async (job) => {
        for (let n = job.payload; n < job.payload + ROUND; n++) {
          const { data } = await job.receive(n, added);
          if (data !== n) throw new Error(`Message ${data} came in place of ${n}.`);
          received = Math.max(received, n + 1);
        }
        return job.restart(job.payload + ROUND);
      });
      worker.on("parked", () => received === sent && changes.emit("idle"));
      for (const name of ["retrying", "failed"] as const)
        worker.on(name, ({ error }) => changes.emit("error", error));

      const send = (on: Parameters<typeof added.send>[0]) =>
        added.sendOrEnqueue(on, { job: counter, payload: 0, uniqueKey: key }, sent++);
      const untilIdle = (sending: () => Promise<unknown>) =>
        Promise.all([once(changes, "idle"), sending()]);

      async function stretchFrom(first: number) {
        while (sent < first) {
          const end = Math.min(sent + BURST, first);
          await untilIdle(() =>
            run.db.transaction(async (tx) => {
              while (sent < end) await send(tx);
            }),
          );
        }
        await run.level();
        const [wal, start] = [await lab.walBytes(), now()];
        for (let n = 0; n < count; n++) await untilIdle(() => send(run.db));
        return {
          ms: (now() - start) / count,
          buffers: (await countBuffers(lab)) / count,
          wal: ((await lab.walBytes()) - wal) / 1000 / count,
        };
      }

      await worker.start();
      try {
        // Without another job first, the early stretch would pay for V8's compiling, and flatter the late one.
        key = "warm-up";
        await stretchFrom(early);
        [key, sent, received] = ["measured", 0, 0];
        const first = await stretchFrom(early);
        const last = await stretchFrom(late);
        return {
          earlyMs: first.ms,
          lateMs: last.ms,
          earlyBuffers: first.buffers,
          lateBuffers: last.buffers,
          earlyWal: first.wal,
          lateWal: last.wal,
        };
      } finally {
        await worker.stop({ grace: 0 });
      }
    }),
  ),
  summary: (median) =>
    Object.entries({ Ms: "time", Buffers: "buffers", Wal: "WAL" }).flatMap(([metric, label]) =>
      ratio(
        median("ours", `late${metric}`) / median("ours", `early${metric}`),
        `the ${label} of the 100th`,
      ),
    ),
};
