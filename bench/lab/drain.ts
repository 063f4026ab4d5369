import { setTimeout as sleep } from "node:timers/promises";
import type { Work } from "../systems/system.js";
import { NAME } from "./fixtures.js";
import { now } from "./numbers.js";
import type { Run } from "./run.js";
import type { Tally } from "./worker-main.js";

export interface DrainOptions extends Work {
  /** The jobs to run are numbered from 0 to one below this. */
  jobs: number;
  processes?: number;
  /**
   * The jobs are not enqueued yet. The workers begin first, and the time includes enqueuing each job
   * by a call of its own.
   */
  live?: boolean;
  /** Seconds after which the run ends, and is rated by what it had completed. */
  cap?: number | undefined;
  /** The time starts only once so many jobs have started, which leaves out the processes' start and warm-up. */
  untimed?: number;
}

export interface Drained extends Tally {
  completed: number;
  seconds: number;
  walBytes: number;
  /** `capped` is 1 if the cap ended the run. */
  metrics: { rate: number; capped: number };
}

/** How many loops enqueue in a live drain. */
const STARTERS = 20;

async function enqueueEach(run: Run, jobs: number): Promise<void> {
  const shared = run.payloads(jobs).values();
  async function loop(): Promise<void> {
    for (const payload of shared) await run.client.add(NAME, payload);
  }
  await Promise.all(Array.from({ length: STARTERS }, loop));
}

/** Times workers from the word to begin, or the first enqueue, until the last completion is stored. */
export async function drain(run: Run, options: DrainOptions): Promise<Drained> {
  const { jobs, processes, live, cap = 60, untimed, ...work } = options;
  const { client } = run;
  const before = (await client.remaining()) + (live ? jobs : 0);
  const held = await client.active();
  const workers = await run.workers(work, jobs, processes);
  await run.level();
  const walBefore = await run.lab.walBytes();

  if (live) {
    workers.begin();
    await sleep(500);
  }
  if (untimed) {
    workers.begin();
    await workers.reach(untimed, cap);
  }
  const startedBefore = workers.started;
  const start = now();
  if (live) await enqueueEach(run, jobs);
  else if (!untimed) workers.begin();
  // The store is left alone until every handler has started. A query sees the moment at which it
  // began, so the time that it takes to answer is not counted.
  let done = await workers.reach(jobs, cap);
  let end = now();
  while (done && (await client.active()) > held) {
    await sleep(1);
    end = now();
    done = end - start < cap * 1000;
  }
  const completed = before - (await client.remaining());
  const tally = await workers.finish();
  const walBytes = (await run.lab.walBytes()) - walBefore;

  const { ran } = tally;
  if (ran.some((n) => n >= jobs)) throw new Error("A job ran that should have stayed put.");
  if (completed > ran.length || (done && completed !== jobs)) {
    throw new Error(
      `Of ${jobs} jobs, ${ran.length} ran and ${completed} were stored as completed.`,
    );
  }
  const seconds = (end - start) / 1000;
  const metrics = { rate: (completed - startedBefore) / seconds, capped: done ? 0 : 1 };
  return { ...tally, completed, seconds, walBytes, metrics };
}
