// Random workflows run on real worker processes, and are interrupted. oracle.ts then judges each job.
//
// RUNS=10000 SEED=other npx vitest run test/model/workflows runs more of them. A seed
// fixes the programs and their interruptions, and timing is the machine's. REPORT names a file
// that gets the programs, records and logs of the jobs that went wrong.
import { appendFileSync } from "node:fs";
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { Random } from "../../soak/random.js";
import { eventually } from "../../support/events.js";
import { type Child, launch } from "../../support/processes.js";
import { expireLeases, range, stepsOf } from "../../support/queue-checks.js";
import { connect, postgresTest, type ShopDb, testDatabase } from "../../support/shop.js";
import { readCases } from "./facts.js";
import { enqueueProgram } from "./jobs.js";
import { isRefused, judge } from "./oracle.js";
import { planJobs, ROUNDS } from "./plans.js";
import { RECORDS, rowsOf, stamp } from "./records.js";

const PER_TEST = 420;
const { RUNS = PER_TEST, SEED = "1", REPORT } = process.env;
const seeds = range(Math.ceil(Number(RUNS) / PER_TEST)).map((part) => `${SEED}.${part}`);

/** Jobs count as stuck once none has ended for this long. It outlasts the second look after a death. */
const PATIENCE = 30_000;

postgresTest.for(seeds)(
  "interrupted workflows do what an uninterrupted run could have done (seed %s)",
  { timeout: 300_000 },
  async (seed, { annotate }) => {
    const url = await testDatabase();
    const db = connect(url);
    await db.execute(sql.raw(RECORDS));
    const random = new Random(seed);
    const payloads = planJobs(seed, random, PER_TEST);
    const file = new URL("worker-process.ts", import.meta.url);
    const workers = ROUNDS.map((_, round) => launch(file, { url, round }));
    const cuts: { process: number; at: number }[] = [];

    for (const [round, worker] of workers.entries()) {
      const ids = await db.transaction(async (tx) => {
        const ids: number[] = [];
        for (const payload of payloads.filter(({ plan }) => plan?.round === round))
          ids.push(await enqueueProgram(tx, payload, random.stream(`letters ${payload.seed}`)));
        return ids;
      });
      await worker.message("loaded");
      worker.send("start");
      if (round === workers.length - 1) break;

      await mostHaveArrived(worker, ids);
      const [how] = ROUNDS[round];
      if (how !== "stop") cuts.push({ ...stamp(), process: worker.process.pid as number });
      if (how === "kill") worker.signal("SIGKILL");
      else worker.send("stop", { grace: how === "stop" ? 60_000 : 0 });
      await worker.exited;
      if (how === "kill") await expireLeases(db);
    }
    await allHaveEnded(db);

    const cases = await readCases(db);
    const problems: string[] = [];
    for (const job of cases) {
      const found = judge(job, cuts);
      problems.push(...found);
      if (found.length === 0 || !REPORT) continue;
      const log = await stepsOf(db, job.id);
      appendFileSync(REPORT, `${JSON.stringify({ found, ...job, log })}\n`);
    }
    const completed = cases.filter(({ status }) => status === "completed").length;
    const refused = cases.filter(isRefused).length;
    await annotate(`${cases.length} jobs: ${completed} completed, ${refused} refused`);
    expect(problems).toEqual([]);
    expect(workers.map(({ output }) => output).join("")).toBe("");

    // The test would say little if few jobs had come to their interruption, or to their end.
    expect(completed).toBeGreaterThan(0.7 * PER_TEST);
    for (const key of ["past", "chunks", "followUps"] as const)
      expect(cases.filter((job) => job[key]?.length).length, key).toBeGreaterThan(10);
    for (const how of ROUNDS.flat()) {
      const reached = workers.flatMap((worker) => worker.messages("reached", { how }));
      expect(reached.length, how).toBeGreaterThan(10);
    }
  },
);

/** The others are then wherever they happen to be, which may be inside the engine. */
async function mostHaveArrived(worker: Child, ids: number[]): Promise<void> {
  const hasArrived = (id: number) =>
    worker.messages("reached", { id }).length + worker.messages("ended", { id }).length > 0;
  await eventually(() => {
    expect(ids.filter(hasArrived).length, worker.output).toBeGreaterThan(0.75 * ids.length);
  });
}

/** It gives up quietly, so that the oracle can name the jobs that are stuck. */
async function allHaveEnded(db: ShopDb): Promise<void> {
  const unfinished = sql`
    select count(*)::int from jobs
    where name in ('program', 'program-cancelled') and status not in ('completed', 'failed')`;
  const fewerThan = async (before: number): Promise<number> => {
    const [{ count }] = await rowsOf<{ count: number }>(db, unfinished);
    expect(count).toBeLessThan(before);
    return count;
  };
  for (let left = Infinity; left > 0; )
    left = await eventually(() => fewerThan(left), PATIENCE).catch(() => 0);
}
