import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { migrateShop, withClient } from "../support/databases.js";
import { PostgresServer } from "../support/postgres-server.js";
import { FAULTS } from "./faults.js";
import { createFleet, type Post } from "./fleet.js";
import { Producers } from "./producers.js";
import { Random } from "./random.js";
import { RECORDS } from "./records.js";
import { type Report, report } from "./report.js";
import { libraryWithoutFence } from "./without-fence.js";
import { loadWorkloads, mustFinish } from "./workload.js";

export interface SoakOptions {
  jobs: number;
  /** The faults, by name and in order. */
  plan: string[];
  /** Fixes the transactions, and each fault's victim and length. Timing is the machine's. */
  seed: string;
  /** Ends the run early, as a failure. */
  signal: AbortSignal;
  withoutFence?: boolean;
  /** Leaves the server's folder behind unless the run passes. A long run is too dear to repeat for a second look. */
  keepsEvidence?: boolean;
  /** The files in workloads/ whose jobs to enqueue. Default: all. */
  only?: string[];
  log?(line: string): void;
}

interface Stage {
  server: PostgresServer;
  fleet: Post[];
  producers: Producers;
}

/** Runs the workloads on a server and four workers of its own, under faults, and checks them. */
export async function soak(options: SoakOptions): Promise<Report> {
  const { signal } = options;
  const workloads = await loadWorkloads(options.only);
  const patched = options.withoutFence ? libraryWithoutFence() : undefined;
  // Only processes crash here, and the kernel keeps what they wrote.
  const server = await PostgresServer.create({ fsync: "off" });
  const fleet = await createFleet(server.url(), patched?.env ?? {});
  const random = new Random(options.seed);
  const producers = new Producers(server.url(), workloads, random.stream("producers"), signal);
  let hasPassed = false;

  try {
    await migrateShop(server.url());
    const setup = [RECORDS, ...workloads.map((workload) => workload.setup)].join(";");
    await withClient(server.url(), (client) => client.query(setup));
    await Promise.all(fleet.map((post) => post.start()));

    const stage = { server, fleet, producers };
    await runRounds(stage, random.stream("faults"), options);
    await workOffBacklog(stage, 0, Number.MAX_SAFE_INTEGER, signal);
    if (!signal.aborted) {
      await Promise.race([Promise.all(fleet.map((post) => post.stop())), once(signal, "abort")]);
    }

    const result = await withClient(server.url(), (client) => report(client, fleet, producers));
    if (signal.aborted) result.failures.push("The run was cut short.");
    hasPassed = result.failures.length === 0;
    return result;
  } finally {
    await Promise.all(fleet.map((post) => post.kill().then(() => post.proxy.close())));
    await producers.end();
    patched?.remove();
    if (hasPassed || !options.keepsEvidence) await server.remove();
    else {
      await server.stop();
      options.log?.(`The database and its log are in ${server.folder}.`);
    }
  }
}

/** A round is one fault and an equal share of the jobs, so that every fault meets work. */
async function runRounds(stage: Stage, random: Random, options: SoakOptions) {
  const { fleet, producers } = stage;
  const { jobs, plan, signal, log } = options;
  const share = jobs / plan.length;

  for (const [round, fault] of plan.entries()) {
    // Counting among all of a million jobs would take the time that the workers need.
    const backlog = await workOffBacklog(stage, 2 * share, 20 * share, signal);
    if (signal.aborted) return;
    log?.(`${round + 1}/${plan.length}: ${producers.committed} jobs, ${backlog} to do; ${fault}`);

    await producers.produceUpTo(Math.round((round + 0.4) * share));
    await Promise.all([
      FAULTS[fault]({ ...stage, random: random.stream(round) }),
      producers.produceUpTo(Math.round((round + 1) * share)),
    ]);
    for (const { child } of fleet) child.send("measure");
  }
}

/** Waits until no more than `most` of the `newest` jobs are unfinished, and gives their number. */
function workOffBacklog(
  { server, producers }: Stage,
  most: number,
  newest: number,
  signal: AbortSignal,
) {
  return withClient(server.url(), async (client) => {
    for (;;) {
      const { rows } = await client.query(
        `select count(*)::int from jobs
         where id > (select max(id) - $1::bigint from jobs) and finished_at is null
           and ${mustFinish(producers.workloads)}`,
        [Math.ceil(newest)],
      );
      if (rows[0].count <= most || signal.aborted) return rows[0].count as number;
      await sleep(250);
    }
  });
}
