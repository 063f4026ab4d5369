// The ways in which a handler can misuse its steps, and the limits of a log. Each fails the job for good,
// whatever the handler catches, since a `catch` would take the refusal for a step's own failure.
import { JobsError } from "../../../errors.js";
import { describe } from "../../../options.js";
import { calledFrom, calledInTransaction } from "../../../worker/running/called-from.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import type { Call, Operation } from "./call.js";
import type { Entry, Log } from "./log.js";

// These limits exist because every replay reads the whole log and goes through it.
export const MAX_STEPS = 50_000;
const MAX_CHARACTERS = 256 * 2 ** 20;

export function invalidStep(message: string): JobsError {
  return new JobsError("INVALID_STEP", message);
}

export function afterSnooze({ kind }: Operation): JobsError {
  return invalidStep(
    `job.${kind}() came after job.snooze(), which ends the run, so the job would snooze for ever. To pause between steps, use job.sleep() in place of job.snooze().`,
  );
}

export function afterRestart({ kind }: Operation): JobsError {
  return invalidStep(
    `job.${kind}() came after job.restart(), which ends the run. Write \`return job.restart(…)\`.`,
  );
}

/** In a loop, a repeated name would make every round but the first return the first round's value. */
export function repeatedName({ name }: Operation): JobsError {
  return invalidStep(`The step ${describe(name)} came twice. Give each step its own name.`);
}

export function changedMeaning(
  { name, kind, details }: Operation,
  was: Entry,
): JobsError | undefined {
  if (was.kind === kind && was.details.job === details?.job) return undefined;
  const [before, now] =
    was.kind === kind
      ? [`a call of "${was.details.job}"`, `one of "${details?.job}"`]
      : [`job.${was.kind}()`, `job.${kind}()`];
  return invalidStep(
    `The step ${describe(name)} was ${before} in an earlier run of this job, and is now ${now}. Give the new step a new name.`,
  );
}

/** The error for a new call, if the log is full. */
export function overLimit({ entries, size }: Log): JobsError | undefined {
  if (entries.length >= MAX_STEPS) {
    return invalidStep(
      "A job can have 50,000 steps at most. Start afresh now and then with job.restart(), or give parts of the work to other jobs with job.call().",
    );
  }
  if (size < MAX_CHARACTERS) return undefined;
  return invalidStep(
    "A job's steps can hold 256 MiB at most. Put large values in a table of your own, and return their ids.",
  );
}

export function diverged(expected: Entry, instead: Call | undefined): JobsError {
  const now = instead ? `came to ${describe(instead.entry.name)}` : "came to its end";
  return invalidStep(
    `An earlier run of this job came to the step ${describe(expected.name)}, but this one ${now} without it. ` +
      "If a deploy has changed the steps, raise the definition's `version` and retry the job. Otherwise the " +
      "handler decides by something that differs between runs: read that in a step, race with job.race(), " +
      "and tell a caught error by its name or code, and not by its class.",
  );
}

/**
 * The error for a wait inside a step or a transaction. If the job parked there, that step or transaction would
 * never end.
 */
export function misplacedWait(
  running: WorkflowRun,
  kind: string,
  inStep: () => boolean,
): JobsError | undefined {
  const what = kind === "step" ? "A step with attempts of its own" : `job.${kind}()`;
  const inside = (outer: string, advice = `, before ${outer}`): JobsError =>
    invalidStep(`${what} cannot wait inside ${outer}. Await it in the handler itself${advice}.`);
  if (inStep()) return inside("job.step()");
  if (running.stage === "completing" && calledFrom("awaitJobCompletion"))
    return inside("job.complete()");
  if (!calledInTransaction(running.host.database.app)) return undefined;
  return inside("db.transaction()", ", and put the writes in a step with { transaction: true }");
}

export function waitInMiddleware({ kind }: Operation): JobsError {
  return invalidStep(
    `job.${kind}() cannot wait inside a middleware. Await it in the handler itself.`,
  );
}
