import { setMaxListeners } from "node:events";
import { createQueue } from "../../dist/esm/index.js";
import * as schema from "../../examples/shop/schema.js";
import { NAME } from "../lab/fixtures.js";
import { median, now, percentile } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import { COUNTED, countStatements } from "../lab/statements.js";
import type { Chunk } from "../systems/chunks.js";
import { each, type Scenario } from "./scenario.js";

const JOBS = 200;

export const streams: Scenario = {
  id: "streams",
  title: "200 jobs that each stream 50 chunks a second",
  detail:
    "For 20 s, each to a watcher of its own. The worker is one process, and the watchers are in another. Times run from the `yield` to the watcher, and leave out the first 2 s. All statements include the claims, steps and completions. Less is better, but for the rate.",
  units: {
    p50: "ms at p50",
    p99: "ms at p99",
    writes: "writes/chunk",
    reads: "reads/chunk",
    statements: "all statements/chunk",
    rate: "chunks/s",
  },
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, { settings: COUNTED }, async (run) => {
      const [chunks, warmUp] = [lab.scaled(1000), lab.scaled(100)];
      const definition = createQueue(schema).define(NAME);
      const added = await definition.enqueueMany(run.db, run.payloads(JOBS));
      const workers = await run.workers({ concurrency: JOBS, chunks }, JOBS);
      await run.level();

      const waits: number[] = [];
      let [first, last] = [Number.POSITIVE_INFINITY, 0];
      const signal = AbortSignal.timeout(120_000);
      // Each watcher listens to it, and Node would warn of a leak.
      setMaxListeners(JOBS, signal);
      async function watch({ id }: { id: number }): Promise<void> {
        let seen = 0;
        for await (const event of definition.watch(run.db, id, { signal })) {
          if (event.type !== "chunk") continue;
          const { n, yieldedAt } = event.value as Chunk;
          if (n !== seen++) throw new Error(`Job ${id} gave chunk ${n} in place of ${seen - 1}.`);
          [first, last] = [Math.min(first, yieldedAt), now()];
          if (n >= warmUp) waits.push(last - yieldedAt);
        }
        if (seen !== chunks) throw new Error(`Job ${id} gave ${seen} of ${chunks} chunks.`);
      }
      workers.begin();
      await run.profiled(() => Promise.all(added.map(watch)));
      await workers.finish();

      const perChunk = async (pattern?: string) => {
        const calls = await countStatements(lab, pattern);
        if (calls === 0) throw new Error(`No statement matches "${pattern}" any more.`);
        return calls / (JOBS * chunks);
      };
      return {
        p50: median(waits),
        p99: percentile(waits, 0.99),
        writes: await perChunk('insert into "job_chunks"'),
        reads: await perChunk('from "job_chunks" as chunk'),
        statements: await perChunk(),
        rate: (JOBS * chunks * 1000) / (last - first),
      };
    }),
  ),
  summary: (median) => [`One statement for ${Math.round(1 / median("ours", "statements"))} chunks`],
};
