// `job.step`: work whose value is stored, so that a later run skips it. A plain step is stored after its callback
// has returned, so a crash in between runs it again. A transactional step is stored in the same transaction as its
// writes, so those happen exactly once.

import { sleep } from "../../../db/deadline.js";
import { isOutage } from "../../../db/query-error.js";
import { Cutoff } from "../../../db/transactions/cutoff.js";
import { JobsError } from "../../../errors.js";
import { boolean, checkFunction, checkKeys, describe, formatDuration } from "../../../options.js";
import type { StepAttempt, StepOptions } from "../../../types/job.js";
import { eventOf } from "../../../worker/held-job.js";
import type { PrepareWrites } from "../../../worker/hooks.js";
import { label } from "../../../worker/reporting/reporter.js";
import { jobTransaction } from "../../../worker/settling/job-transaction.js";
import type { Call, Ending, Operation, Outcome } from "../engine/call.js";
import { recordError } from "../engine/failures.js";
import type { Entry } from "../engine/log.js";
import type { Workflow } from "../engine/workflow.js";
import type { Sight } from "../storage/look.js";
import { timeIsUp } from "../waits/sleep.js";
import { RETRY_OPTIONS, type Retries, readRetries, recordTry } from "./step-retries.js";
import { stepJson } from "./value.js";

/** After this many milliseconds a step is stored as open, so that the job's trace shows where it is. */
const SLOW = 1_000;

/** Does a step's work once. `tx` is there for a transactional step. */
export type Work = (attempt: StepAttempt, tx: [tx?: unknown]) => unknown;

export function step(
  workflow: Workflow,
  name: string,
  fn: (...args: unknown[]) => unknown,
  options: StepOptions & { transaction?: boolean } = {},
): Operation {
  checkFunction("job.step: the second argument", fn);
  checkKeys("job.step", options, ["transaction", ...RETRY_OPTIONS]);
  const inTransaction = boolean("job.step: transaction", options.transaction ?? false);
  const retries = readRetries("job.step", options, workflow.running.job.spec);
  // The attempt is passed only to a step with retry options, since `fn` may have an optional parameter of its own.
  const work: Work = (attempt, tx) => (retries ? fn(...tx, attempt) : fn(...tx));
  return new Step(workflow, name, work, retries, inTransaction);
}

/** Wraps an error that is the queue's and not the step's. The step is not retried for it, and the run ends. */
export class QueueFault {
  readonly error: unknown;

  constructor(error: unknown) {
    this.error = error;
  }
}

/**
 * A class, so that the signal is made on first use. A getter on an object literal would cost more than the rest of
 * a step.
 */
class Attempt implements StepAttempt {
  readonly attempt: number;
  readonly #cutoff: Cutoff;

  constructor(attempt: number, cutoff: Cutoff) {
    this.attempt = attempt;
    this.#cutoff = cutoff;
  }

  get signal(): AbortSignal {
    return this.#cutoff.signal;
  }
}

export class Step implements Operation {
  readonly kind = "step";
  readonly name: string;
  readonly isCounted: boolean;
  details: Operation["details"];

  readonly #workflow: Workflow;
  readonly #work: Work;
  readonly #retries: Retries | undefined;
  readonly #inTransaction: boolean;
  #onDue: (() => void) | undefined;

  constructor(
    workflow: Workflow,
    name: string,
    work: Work,
    retries: Retries | undefined,
    inTransaction = false,
  ) {
    this.#workflow = workflow;
    this.name = name;
    this.isCounted = retries?.isCounted ?? false;
    this.#work = work;
    this.#retries = retries;
    this.#inTransaction = inTransaction;
  }

  async start(call: Call): Promise<void> {
    const workflow = this.#workflow;
    const { details } = call.entry;
    const freeNested = workflow.nestedFromHere();
    // If an earlier run's attempt failed, that run has stored the time of the next attempt.
    if (details.failures && !(await this.#backOff(call))) return;
    for (;;) {
      let thrown: unknown;
      try {
        return await this.#attempt(call, freeNested);
      } catch (error) {
        if (error instanceof QueueFault) throw error.error;
        thrown = error;
      }
      freeNested();
      const failure = { failure: { thrown } };
      if (call.scope.lost || workflow.lifecycle.answeredAfterEnd(call, failure)) return;

      const failures = (details.failures ?? 0) + 1;
      const wait = this.#retries?.waitAfter(failures, thrown);
      if (wait === undefined) {
        delete details.failures;
        return workflow.outcomes.finish(call, failure);
      }
      this.#noteFailure(call, failures, thrown, wait);
      if (!(await this.#backOff(call, wait))) return;
    }
  }

  #noteFailure({ entry, detached }: Call, failures: number, error: unknown, wait: number): void {
    const { running, writer } = this.#workflow;
    entry.details.failures = failures;
    entry.deadline = { for: wait };
    recordError(entry, error);
    recordTry(entry.details, Math.round(performance.now() - (entry.startedAt as number)), error);
    writer.save(entry);
    if (!detached) running.progressedAt = performance.now();
    const event = eventOf(running.job);
    const text = `The step ${describe(this.name)} of ${label(event)} failed and runs again in ${formatDuration(wait)}`;
    running.host.reporter.log("warn", text, event, { error });
  }

  /**
   * Waits for the next attempt as a sleep does, so the job may park. It gives false if that attempt is not to
   * start.
   */
  async #backOff(call: Call, wait = 0): Promise<boolean> {
    const workflow = this.#workflow;
    const { waits, writer, lifecycle } = workflow;
    if (call.detached) await call.scope.cutoff.race(sleep(wait)).catch(() => {});
    else {
      await writer.flush();
      await new Promise<void>((resolve) => {
        this.#onDue = resolve;
        waits.add(call);
        workflow.stopWaitingFor(call);
      });
    }
    if (call.scope.lost || lifecycle.isOver) return false;
    if (call.detached || !workflow.earlyRelease.comesBefore(call.entry)) return true;
    lifecycle.releaseWhenIdle();
    return false;
  }

  ending(call: Call, sight: Sight): Ending | undefined {
    const due = timeIsUp(call, sight);
    const outcome = async (): Promise<undefined> => {
      this.#workflow.waits.remove(call);
      this.#workflow.working.add(call);
      this.#onDue?.();
    };
    return due && { at: due.at, outcome };
  }

  /** Runs the step once. It throws the step's own error, or a `QueueFault`. */
  async #attempt(call: Call, freeNested: () => void): Promise<void> {
    const { timeout } = this.#retries ?? {};
    const cutoff = timeout === undefined ? call.scope.cutoff : new Cutoff();
    const unlink =
      cutoff !== call.scope.cutoff && call.scope.cutoff.onAbort((reason) => cutoff.abort(reason));
    const attempt = new Attempt((call.entry.details.failures ?? 0) + 1, cutoff);
    const run = (...tx: [tx?: unknown]): Promise<unknown> => {
      if (timeout === undefined) return this.awaitJobStep(attempt, tx);
      const message = `The step ${describe(this.name)} ran past its timeout of ${formatDuration(timeout)}.`;
      // The timeout covers only the callback, because a commit that was cut off might have gone through.
      const timer = setTimeout(() => cutoff.abort(new JobsError("TIMED_OUT", message)), timeout);
      return cutoff.race(this.awaitJobStep(attempt, tx)).finally(() => clearTimeout(timer));
    };
    call.entry.startedAt = performance.now();
    if (call.entry.details.tries) call.entry.details.triedAt = Date.now();
    try {
      await (this.#inTransaction
        ? this.#runInTransaction(call, cutoff, run, freeNested)
        : this.#runPlainly(call, run));
    } finally {
      if (unlink) unlink();
    }
  }

  /** worker/running/called-from.ts looks for this method's name in stack traces. */
  async awaitJobStep(attempt: StepAttempt, tx: [tx?: unknown]): Promise<unknown> {
    this.#workflow.callbacks++;
    try {
      return await this.#work(attempt, tx);
    } finally {
      this.#workflow.callbacks--;
    }
  }

  async #runPlainly(call: Call, run: () => Promise<unknown>): Promise<void> {
    const workflow = this.#workflow;
    let returned: unknown;
    const slow = setTimeout(() => this.#storeAsOpen(call), SLOW);
    call.inCallback = true;
    try {
      returned = await run();
    } finally {
      clearTimeout(slow);
      call.inCallback = false;
    }
    if (call.scope.lost || workflow.lifecycle.answeredAfterEnd(call, {})) return;
    await workflow.outcomes.finish(call, this.#outcomeOf(returned)).catch(asFault);
  }

  /**
   * Stores a slow step as open. A transactional step never is, because that write could land after the step's
   * commit and undo it.
   */
  #storeAsOpen({ entry, scope, detached }: Call): void {
    const workflow = this.#workflow;
    const { writer, lifecycle, running } = workflow;
    const mayWrite = lifecycle.isRunning && running.stage === "running" && !running.exclusiveTx;
    if (detached || scope.lost || !mayWrite) return;
    writer.save(entry);
    void workflow.work(() => writer.flush());
  }

  /** The entry is written in the step's own transaction, and counts only once that has committed. */
  async #runInTransaction(
    call: Call,
    cutoff: Cutoff,
    run: (tx: unknown) => Promise<unknown>,
    freeNested: () => void,
  ): Promise<void> {
    const workflow = this.#workflow;
    const { running, replay, writer } = workflow;
    // A transaction that rolls back so that the app can go on calls this callback again.
    const callback = (tx: unknown): unknown => {
      replay.withdraw(call);
      freeNested();
      return run(tx);
    };
    const prepare: PrepareWrites<{ entry: Entry; outcome: Outcome }> = (returned) => {
      cutoff.throwIfAborted();
      const outcome = this.#outcomeOf(returned);
      call.entry.revision++;
      const entry = workflow.outcomes.finishedEntry(call, outcome);
      return { value: { entry, outcome }, writes: [writer.inTransaction(entry)] };
    };
    const committing = jobTransaction([running], cutoff, callback, prepare, call.detached);
    const { entry, outcome } = await committing.catch((error) => {
      replay.withdraw(call);
      if (call.scope.lost) throw error;
      // The step's timeout has dropped the transaction's connection. That is the step's failure, and not an outage.
      if (error === cutoff.reason && !call.scope.cutoff.aborted && error.code === "TIMED_OUT") {
        running.databaseFault = undefined;
        throw error;
      }
      // After a cut connection the step may have committed, so the handler must not act on a failure.
      const isOurs = isOutage(error) || running.databaseFault?.error === error;
      if (isOurs) running.databaseFault = { error };
      const isLost = error instanceof JobsError && error.code === "LEASE_LOST";
      throw isOurs || isLost ? new QueueFault(error) : error;
    });
    Object.assign(call.entry, entry, { revision: call.entry.revision });
    writer.noteProgress();
    workflow.outcomes.stored(call, outcome);
  }

  #outcomeOf(returned: unknown): Outcome {
    const { maxPayloadBytes } = this.#workflow.running.job.spec;
    try {
      return { json: stepJson(`step(${describe(this.name)})`, returned, maxPayloadBytes) };
    } catch (error) {
      return asFault(error);
    }
  }
}

export function asFault(error: unknown): never {
  throw new QueueFault(error);
}
