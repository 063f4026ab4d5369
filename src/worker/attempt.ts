import { completeOne } from "../core/complete.js";
import { describeFailure, isRefusal, leaseLost, resultJson } from "../core/outcomes.js";
import { parse } from "../core/validate.js";
import type { Handle } from "../db/handle.js";
import { IN_FAILED_TRANSACTION, sqlState } from "../db/query-error.js";
import { JobsError } from "../errors.js";
import { Checkpoints, type Running } from "../features/steps/steps.js";
import { checkFunction, type Duration, waitDuration } from "../options.js";
import type { AttemptTelemetry } from "../types/telemetry.js";
import type { Snoozed } from "../types/worker.js";
import type { Context } from "./context.js";
import { handlerJob } from "./handler-job.js";
import { eventOf, HAND_BACK, type HeldJob, NO_RESULT, type Outcome } from "./held-job.js";
import { label } from "./reporter.js";

/** Called once, when the slot is free again. With no outcome there is nothing left to store. */
type OnEnd = (attempt: Attempt, outcome: Outcome | undefined) => void;

/** One run of a handler. Whatever settles the job first wins. */
export class Attempt implements Running {
  readonly job: HeldJob;
  readonly startedAt: number;
  endedAt: number | undefined;
  lingering = false;
  blockingTx: Handle | undefined;

  readonly #context: Context;
  readonly #onEnd: OnEnd;
  #controller: AbortController | undefined;
  #snoozed: Outcome | undefined;
  /** The `job.complete` in progress or done. It never rejects. */
  #completing: Promise<void> | undefined;
  #committed = false;
  /** Why the last `job.complete` failed. It counts even if the handler swallows it. */
  #failure: { thrown: unknown } | undefined;
  /** The library's own refusal of a payload, result or step, unlike one that a handler passes on. */
  #refusal: unknown;
  #checkpoints: Checkpoints | undefined;
  #telemetry: AttemptTelemetry | undefined;

  constructor(context: Context, job: HeldJob, startedAt: number, onEnd: OnEnd) {
    this.#context = context;
    this.job = job;
    this.startedAt = startedAt;
    this.#onEnd = onEnd;
  }

  // Made on first use: most handlers never look, and an AbortController is costly.
  get signal(): AbortSignal {
    this.#controller ??= new AbortController();
    return this.#controller.signal;
  }

  get checkpoints(): Checkpoints {
    this.#checkpoints ??= new Checkpoints(this.#context, this);
    return this.#checkpoints;
  }

  async run(): Promise<void> {
    const { spec, handler } = this.job.lane;
    let value: unknown;
    let threw: { thrown: unknown } | undefined;
    try {
      const { wait = 0, trace } = this.job.extras;
      this.#telemetry = spec.telemetry?.startAttempt({ ...eventOf(this.job), wait, trace });
      let payload = this.#checked(() =>
        parse({ name: spec.name, part: "payload" }, spec.payload, this.job.payload),
      );
      this.job.payload = "";
      if (payload instanceof Promise) payload = await payload;
      if (this.endedAt !== undefined) return;
      const job = handlerJob(this, payload);
      value = await (this.#telemetry ? this.#telemetry.run(() => handler(job)) : handler(job));
    } catch (thrown) {
      threw = { thrown };
    }
    if (this.#checkpoints) await this.#checkpoints.settled();
    if (this.#completing) await this.#completing;
    if (this.endedAt !== undefined) return;

    if (this.#committed || this.#snoozed) {
      const event = eventOf(this.job);
      const text = `${label(event)} threw after it was settled`;
      if (threw) this.#context.reporter.log("error", text, event, { error: threw.thrown });
      return this.#end(this.#snoozed);
    }
    const failure = threw ?? this.#failure;
    if (failure) return this.#end(this.#failed(failure.thrown));
    try {
      let result = this.#checked(() => resultJson(spec, value));
      if (result instanceof Promise) result = await result;
      this.#end(result === undefined ? NO_RESULT : { kind: "complete", result });
    } catch (thrown) {
      this.#end(this.#failed(thrown));
    }
  }

  /** Fires the signal and frees the slot, whether or not the handler heeds it. */
  interrupt(reason: JobsError): void {
    if (this.endedAt !== undefined) return;
    this.#controller ??= new AbortController();
    if (this.#committed || reason.code === "LEASE_LOST" || reason.code === "CANCELLED") {
      this.#end(undefined);
    } else {
      const timedOut = reason.code === "TIMED_OUT";
      this.#end(this.#snoozed ?? (timedOut ? this.#failed(reason, true) : HAND_BACK));
    }
    this.#controller.abort(reason);
  }

  snooze(wait: Duration): Promise<Snoozed> {
    const snooze = waitDuration("job.snooze: the duration", wait);
    const late = this.tooLate("snooze");
    if (late) return quietRejection(late);
    this.#snoozed = { kind: "release", snooze };
    return Promise.resolve(undefined as unknown as Snoozed);
  }

  complete(fn: (tx: unknown) => unknown): Promise<unknown> {
    checkFunction("job.complete: the argument", fn);
    const late = this.tooLate("complete");
    if (late) return quietRejection(late);

    const { tables, holder } = this.#context;
    const { id, token, lane } = this.job;
    const committing = this.fenced(fn, async (tx, value) => {
      const result = await this.#checked(() => resultJson(lane.spec, value));
      return (await completeOne(tx, tables, { id, token, result })) && { value };
    }).then(({ value }) => value);
    this.#completing = committing.then(
      () => {
        this.#committed = true;
        holder.finished(this.job, "completed");
      },
      (thrown) => {
        this.#completing = undefined;
        this.#failure = { thrown };
      },
    );
    return committing;
  }

  // The fence comes last: locking the job first would deadlock with an app transaction that
  // updates an order and then cancels its job.
  fenced<T>(
    fn: (tx: Handle) => unknown,
    fence: (tx: Handle, value: unknown) => Promise<T | false>,
  ): Promise<T> {
    const { database } = this.#context;
    return database.transaction(this.signal, async (tx) => {
      let value: unknown;
      try {
        if (database.embedded) this.blockingTx = tx;
        value = await fn(tx);
      } finally {
        this.blockingTx = undefined;
      }
      const passed = await fence(tx, value).catch((error) => {
        throw sqlState(error) === IN_FAILED_TRANSACTION ? swallowedError(error) : error;
      });
      if (passed) return passed;
      const lost = leaseLost(eventOf(this.job));
      this.#controller?.abort(lost);
      throw lost;
    });
  }

  tooLate(method: string): unknown {
    if (this.endedAt === undefined && !this.#completing && !this.#snoozed) return undefined;
    if (this.#controller?.signal.aborted) return this.#controller.signal.reason;
    return new JobsError("ALREADY_SETTLED", `job.${method}() came after the job was settled.`);
  }

  permanent(error: JobsError): JobsError {
    this.#refusal = error;
    return error;
  }

  #checked<T>(check: () => T): T {
    const note = (error: unknown): void => {
      if (isRefusal(error)) this.#refusal = error;
    };
    try {
      const value = check();
      if (value instanceof Promise) value.catch(note);
      return value;
    } catch (error) {
      note(error);
      throw error;
    }
  }

  #failed(thrown: unknown, timedOut = false): Outcome {
    const { lane, extras } = this.job;
    const { failures = 0, maxAttempts = null } = extras;
    const permanent = this.#refusal !== undefined && thrown === this.#refusal;
    const attempt = { thrown, failures, maxAttempts, permanent, timedOut };
    return { kind: "fail", thrown, ...describeFailure(lane.spec, attempt) };
  }

  #end(outcome: Outcome | undefined): void {
    if (this.endedAt !== undefined) return;
    this.endedAt = performance.now();
    if (this.#telemetry) this.#endTelemetry(this.#telemetry, outcome);
    this.#onEnd(this, outcome);
  }

  #endTelemetry(telemetry: AttemptTelemetry, outcome: Outcome | undefined): void {
    try {
      if (outcome?.kind === "fail") telemetry.end(outcome.outcome, outcome.error);
      else if (this.#committed || outcome?.kind === "complete") telemetry.end("completed");
      else telemetry.end(outcome && this.#snoozed ? "snoozed" : "interrupted");
    } catch (error) {
      this.#context.reporter.error("record telemetry", error);
    }
  }
}

/** A handler that does not await it must not end the process. */
function quietRejection(reason: unknown): Promise<never> {
  const rejection = Promise.reject(reason);
  rejection.catch(() => {});
  return rejection;
}

function swallowedError(cause: unknown): JobsError {
  return new JobsError(
    "DATABASE_ERROR",
    "A query in the job's transaction failed and its error was caught, so Postgres rolled " +
      "everything back. Let the error through, or wrap that query in tx.transaction().",
    { cause },
  );
}
