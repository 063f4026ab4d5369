import { JobsError } from "../../errors.js";
import type { BatchHandler } from "../../types/batch.js";
import type { Handler, Job } from "../../types/job.js";
import { RELEASE } from "../../worker/held-job.js";
import type { BatchRun } from "../../worker/running/run-controls.js";
import { type Blame, comeBack } from "./blame.js";
import { Call } from "./call.js";
import { type Batching, smallerThan } from "./grouping.js";

const STRAYED = new JobsError("STOPPED", "The job belongs in another batch.");

/**
 * Gives each run a handler that only joins the batch, and waits for its part of the result. The
 * app's handler is called once each run has joined, or has ended without, as for a bad payload.
 */
export function shareHandler(
  runs: BatchRun[],
  handler: BatchHandler,
  keyOf: Batching["keyOf"],
  blame: Blame,
): Handler[] {
  const jobs: (Job | undefined)[] = [];
  const keys: (string | undefined)[] = [];
  let absent = runs.length;
  let allHere: () => void;
  const results = new Promise<void>((resolve) => {
    allHere = resolve;
  }).then(() => {
    const isIn = ({ job }: BatchRun): boolean => job.endedAt === undefined;
    // A debounced job can get a new payload, and so a new key, after its batch was formed.
    const key = keys[runs.findIndex(isIn)];
    for (const run of runs.filter((_, place) => keys[place] !== key))
      run.interrupt(STRAYED, RELEASE);
    const members = jobs.filter((_, place) => isIn(runs[place] as BatchRun)) as Job[];
    return new Call(runs.filter(isIn), members, blame, key).awaitJobHandler(handler);
  });
  results.catch(() => {}); // every run may have ended by then
  const arrive = (): void => void (--absent === 0 && allHere());

  const excuse = runs.length > 1 ? () => comeBack(smallerThan(runs.length)) : undefined;
  return runs.map((run, place) => {
    run.onEnd(() => jobs[place] ?? arrive());
    return (job) => {
      if (keyOf) keys[place] = keyOf(job.payload);
      jobs[place] = job;
      run.overrideFailure = excuse; // the timeout may come while it waits for another to join
      arrive();
      return run.job.spec.result ? results.then((byRun) => byRun?.get(run)) : results;
    };
  });
}
