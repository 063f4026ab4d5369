// One attempt of a job, from its start to its outcome. This file has the order of the steps, and
// execution.ts has the state that the handler changes meanwhile, as by calling `job.complete`.
//
// A timeout, a cancel or a stop can end the run during any `await` here. JavaScript cannot stop a handler,
// so the handler then goes on, and whatever it returns or throws is ignored.
import { type MaybePromise, parse } from "../../payloads/validate.js";
import type { Handler } from "../../types/job.js";
import { eventOf, NO_RESULT, type Outcome } from "../held-job.js";
import { label } from "../reporting/reporter.js";
import type { Execution } from "./execution.js";
import type { HandlerEnd } from "./run-controls.js";

export const attempt = {
  /**
   * Most steps have nothing to wait for, and then skip their `await`, which would show in the rate of quick
   * jobs. called-from.ts looks for this method's name in stack traces.
   */
  async awaitJobHandler(run: Execution, handler: Handler): Promise<void> {
    let end: HandlerEnd;
    try {
      if (needsRenewalFirst(run)) await run.confirmLease();
      run.host.reporter.emit("started", eventOf(run.job));
      for (const prepare of run.context.beforeHandler) {
        const preparing = prepare(run);
        if (preparing) await preparing;
      }
      end = { value: await callThroughMiddleware(run, handler) };
    } catch (thrown) {
      end = { thrown };
    }
    run.middlewareEnded(end);
    for (let work = unfinishedWork(run); work; work = unfinishedWork(run)) await work;
    if (run.hasEnded) return;

    const outcome = decideOutcome(run, end);
    run.end(outcome instanceof Promise ? await outcome : outcome);
  },
};

/**
 * A job that has lost a worker before has to get its start on record, and its longer lease. A job that asks
 * for a long lease may block the event loop, so the worker's other jobs have to get that lease first.
 */
function needsRenewalFirst({ job, host }: Execution): boolean {
  return job.row.losses > 0 || (job.spec.lease ?? 0) > host.lease;
}

/** This is the features' middleware. The app's is already part of `handler`: see middleware.ts. */
function callThroughMiddleware(run: Execution, handler: Handler): unknown {
  const { middleware } = run.context;
  return middleware
    ? middleware(run, () => parseAndCall(run, handler))
    : parseAndCall(run, handler);
}

function parseAndCall(run: Execution, handler: Handler): unknown {
  const { spec, row } = run.job;
  const json = row.payload as string;
  row.payload = null; // so that a large payload is not in memory twice
  const payload = run.checked(() =>
    parse({ name: spec.name, part: "payload" }, spec.payload, json),
  );
  return payload instanceof Promise
    ? payload.then((parsed) => callWith(run, handler, parsed))
    : callWith(run, handler, payload);
}

function callWith(run: Execution, handler: Handler, payload: unknown): unknown {
  if (run.hasEnded) return undefined;
  const job = run.context.handlerJob(run, payload);
  run.handlerJob = job;
  return "hasMiddleware" in handler ? handler(job) : run.callHandler(handler, job);
}

/** What the outcome still has to wait for, whether or not the handler has awaited it. */
function unfinishedWork(run: Execution): Promise<unknown> | undefined {
  return run.settlement.committing ?? run.tracked;
}

/** The outcome to store, or undefined if the job's own transaction has stored it. */
function decideOutcome(run: Execution, end: HandlerEnd): MaybePromise<Outcome | undefined> {
  const { isSettled, deferred, failure } = run.settlement;
  if (isSettled) {
    if ("thrown" in end) logLateError(run, end.thrown);
    return deferred;
  }
  if (run.recordedFailure) return run.recordedFailure;
  if ("thrown" in end) return run.failureFor(end.thrown);
  if (failure) return run.failureFor(failure.thrown);
  return completionWith(run, end.value);
}

function completionWith(run: Execution, value: unknown): MaybePromise<Outcome> {
  try {
    const result = run.resultOf(value);
    if (!(result instanceof Promise)) return completed(result);
    return result.then(completed, (thrown) => run.failureFor(thrown));
  } catch (thrown) {
    return run.failureFor(thrown);
  }
}

function completed(result: string | undefined): Outcome {
  return result === undefined ? NO_RESULT : { kind: "complete", result };
}

function logLateError({ job, host }: Execution, error: unknown): void {
  const event = eventOf(job);
  host.reporter.log("error", `${label(event)} threw after it was settled`, event, { error });
}
