import { setTimeout as sleep } from "node:timers/promises";
import { NAME } from "../lab/fixtures.js";
import { median, now, percentile } from "../lab/numbers.js";
import { type Run, withRun } from "../lab/run.js";
import { each, type Metrics, type Scenario } from "./scenario.js";

const TICK_MS = 5;
const JOBS_A_TICK = 10;

async function measure(run: Run): Promise<Metrics> {
  const ticks = run.lab.scaled(120_000 / TICK_MS);
  const jobs = ticks * JOBS_A_TICK;
  const workers = await run.workers({ concurrency: 24 }, jobs);
  await run.level();
  workers.begin();
  await sleep(1000);

  // Ticks keep to the clock and not to the last enqueue, so a stall shows in the waits.
  const start = now();
  const sends: Promise<unknown>[] = [];
  const backlogs: number[] = [];
  for (let tick = 0; tick < ticks; tick++) {
    const sentAt = start + tick * TICK_MS;
    if (sentAt > now()) await sleep(sentAt - now());
    const sent = tick * JOBS_A_TICK;
    const payloads = run.payloads(JOBS_A_TICK, sent).map((job) => ({ ...job, sentAt }));
    const send = run.client.addMany(NAME, payloads);
    send.catch(() => {}); // It is awaited with the rest, below.
    sends.push(send);
    if (tick >= ticks * 0.9) backlogs.push(sent - workers.started);
  }
  await Promise.all(sends);

  await workers.reach(jobs, 60);
  const { waits } = await workers.finish();
  if (waits.length !== jobs) throw new Error(`Only ${waits.length} of ${jobs} jobs ran.`);
  return { p99: percentile(waits, 0.99), p50: median(waits), backlog: median(backlogs) };
}

export const steady: Scenario = {
  id: "steady",
  title: "2,000 jobs/s for two minutes under a snapshot",
  detail: "Ten jobs every 5 ms, concurrency 24. The backlog is the median over the last 12 s.",
  units: { p99: "ms of wait at p99", p50: "ms at p50", backlog: "jobs of backlog" },
  rounds: 1,
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, {}, (run) => run.underSnapshot(() => measure(run))),
  ),
};
