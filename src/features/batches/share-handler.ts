import { JobsError } from "../../errors.js";
import type { BatchHandler } from "../../types/batch.js";
import type { Handler, Job } from "../../types/job.js";
import { RELEASE } from "../../worker/held-job.js";
import type { BatchRun } from "../../worker/running/run-controls.js";
import { Call } from "./call.js";
import { type FailureHistory, runAgainIn } from "./failures.js";
import { type Batching, smallerThan } from "./grouping.js";

const WRONG_BATCH = new JobsError("STOPPED", "The job belongs in another batch.");

/**
 * Gives each run a handler that only joins the batch, and then waits for its part of the result. The app's
 * handler is called once every run has either joined or ended, as one with an invalid payload does.
 */
export function shareHandler(
  runs: BatchRun[],
  handler: BatchHandler,
  keyOf: Batching["keyOf"],
  history: FailureHistory,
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
      run.interrupt(WRONG_BATCH, RELEASE);
    const members = jobs.filter((_, place) => isIn(runs[place] as BatchRun)) as Job[];
    return new Call(runs.filter(isIn), members, history, key).awaitJobHandler(handler);
  });
  results.catch(() => {}); // Every run may have ended by then, so that nothing awaits it.
  const arrive = (): void => void (--absent === 0 && allHere());

  const overrideFailure = runs.length > 1 ? () => runAgainIn(smallerThan(runs.length)) : undefined;
  return runs.map((run, place) => {
    run.onEnd(() => jobs[place] ?? arrive());
    return (job) => {
      if (keyOf) keys[place] = keyOf(job.payload);
      jobs[place] = job;
      // The timeout may come while this run waits for another to join.
      run.overrideFailure = overrideFailure;
      arrive();
      return run.job.spec.result ? results.then((byRun) => byRun?.get(run)) : results;
    };
  });
}
