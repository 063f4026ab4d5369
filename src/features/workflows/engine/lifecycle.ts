// How a workflow ends: its handler returns or throws, its job parks, or its run is interrupted.
import { isRefusal } from "../../../core/settle/outcomes.js";
import { isDataError, isOutage } from "../../../db/query-error.js";
import { Cutoff } from "../../../db/transactions/cutoff.js";
import { JobsError } from "../../../errors.js";
import { failedWith, type Park, RELEASE } from "../../../worker/held-job.js";
import { quietRejection } from "../../../worker/running/handler-job.js";
import type {
  Continuation,
  HandlerEnd,
  Settling,
  WorkflowRun,
} from "../../../worker/running/run-controls.js";
import type { LogWriter } from "../storage/log-writer.js";
import type { Waits } from "../waits/waits.js";
import type { Call, Outcome, Scope } from "./call.js";
import type { Failures } from "./failures.js";
import type { Log } from "./log.js";
import type { Replay } from "./replay.js";
import { takeBack } from "./resume.js";

/** How many milliseconds the steps get that a handler has left running when it returns. */
const LEFTOVER_GRACE = 2_000;
/** After this many, late calls get no answer, or a loop that catches every error would spin for ever. */
const MAX_LATE_ANSWERS = 100;

/** `returned` lasts while a replay catches up, and `ended` while the last steps finish. */
type Stage = "running" | "parked" | "returned" | "ended" | "over";

/** What this file needs of workflow.ts. */
interface Parts {
  running: WorkflowRun;
  readonly log: Log;
  readonly replay: Replay;
  readonly writer: LogWriter;
  readonly waits: Waits;
  readonly failures: Failures;
  readonly root: Scope;
  readonly open: ReadonlySet<Call>;
  readonly working: ReadonlySet<object>;
  work(task: () => Promise<void>): Promise<void>;
}

export class Lifecycle<Workflow extends Parts = Parts> implements Continuation {
  readonly workflow: Workflow;
  /** A handler that was parked in this process, and is to go on in place of a new call of it. */
  suspended: Lifecycle | undefined;

  #stage: Stage = "running";
  /** The run that called the handler, and so has its `job` and hears of its end. */
  readonly #first: WorkflowRun;
  #handlerEnd: HandlerEnd | undefined;
  #onHandlerEnd: ((end: HandlerEnd) => void) | undefined;
  #onResume: (() => void)[] = [];
  readonly #onIdle: (() => void)[] = [];
  #onNoWork: (() => void) | undefined;
  #grace: Cutoff | undefined;
  /** Why the run was interrupted, if it was. */
  #reason: JobsError | undefined;
  #isStirred = false;
  #handsBack = false;
  #lateAnswers = 0;

  constructor(workflow: Workflow) {
    this.workflow = workflow;
    this.#first = workflow.running;
    this.#follow(workflow.running);
  }

  get running(): WorkflowRun {
    return this.workflow.running;
  }

  get isRunning(): boolean {
    return this.#stage === "running";
  }

  get isParked(): boolean {
    return this.#stage === "parked";
  }

  get isOver(): boolean {
    return this.#stage === "over";
  }

  /** The answer to a call that comes too late to start, if this one does. */
  answerIfLate(origin: WorkflowRun, call: Call, byMiddleware: boolean): Promise<never> | undefined {
    const { kind } = call.operation;
    if (byMiddleware) {
      const late = origin.tooLate(kind);
      return late ? quietRejection(late) : undefined;
    }
    if (call.scope.lost) return never();
    if (this.#reason) {
      // A `catch` around a wait is there for its own outcome, and must not hear of an interruption.
      const throws = !call.isWait && !this.#handsBack && this.#lateAnswers++ < MAX_LATE_ANSWERS;
      if (throws) return quietRejection(this.#reason);
      this.running.returnToMiddleware?.();
      return never();
    }
    if (this.#stage === "parked" || (this.#stage === "returned" && call.isKnown)) return undefined;
    if (this.#stage !== "running") return never();
    const late = this.running.tooLate(kind);
    return late ? quietRejection(late) : undefined;
  }

  /** True if the run is over, so that the outcome cannot be stored. The handler may still have to unwind. */
  answeredAfterEnd(call: Call, { failure }: Outcome): boolean {
    if (this.isOver && this.#reason && !call.isWait)
      call.answer.reject(failure ? failure.thrown : this.#reason);
    return this.isOver;
  }

  /** Fails the job, whatever the handler catches. Steps that a handler has left running cannot do that. */
  refuse(error: JobsError, permanent = true): Promise<never> {
    if (this.isParked) {
      this.#onResume.push(() => void this.refuse(error, permanent));
      this.stir();
    } else if (this.#grace) this.#grace.abort(error);
    else this.running.refuse(error, permanent);
    return quietRejection(error);
  }

  /** Ends the run for a fault of the queue's own, which no `catch` may take for a step's failure. */
  abandon(thrown: unknown): void {
    const { running } = this;
    const code = thrown instanceof JobsError && thrown.code;
    if (this.#grace) {
      this.#grace.abort(thrown);
      return;
    }
    if (code === "INVALID_STEP" || isRefusal(thrown) || (code && isDataError(thrown)))
      return void this.refuse(thrown as JobsError);

    const how = isOutage(thrown) || running.databaseFault ? "lost" : "threw";
    const message = "The job's steps could not be read or stored.";
    const reason = code === "LEASE_LOST" ? thrown : new JobsError("DATABASE_ERROR", message);
    running.interrupt(reason as JobsError, failedWith(running.job, { thrown, how }));
  }

  /** Has the job handed back as soon as its running steps have ended. */
  handBack(): void {
    this.#handsBack = true;
  }

  onNoWork(): void {
    this.#onNoWork?.();
    this.workflow.replay.wake();
  }

  /** Has `task` run once the handler has got every outcome that there is. */
  whenIdle(task: () => void): void {
    this.#onIdle.push(task);
    this.stir();
    this.workflow.replay.wake();
  }

  onIdle(): void {
    const { waits, working } = this.workflow;
    if (!this.isRunning) return;
    const next = this.#onIdle.shift();
    if (next) {
      next();
      this.workflow.replay.wake();
    } else if (!this.#handsBack) waits.tend();
    else if (working.size === 0) this.#storeAndHandBack();
  }

  /** As at a park, failures are stored first, or a mere stop would have their steps run again. */
  #storeAndHandBack(): void {
    const { workflow } = this;
    for (const { entry } of workflow.failures.unkept) workflow.writer.saveOnce(entry);
    if (workflow.writer.hasUnsaved) void workflow.work(() => workflow.writer.flush());
    else this.handBackNow();
  }

  handBackNow(): void {
    this.#handsBack = true;
    this.running.interrupt(
      new JobsError("STOPPED", "The job is handed back between its steps."),
      RELEASE,
    );
  }

  park(outcome: Park): void {
    this.#stage = "parked";
    this.#isStirred = false;
    this.workflow.replay.pause();
    this.running.park(outcome);
  }

  /** Has a parked job taken back, because its handler has gone on after all. */
  stir(): void {
    if (!this.isParked || this.#isStirred) return;
    this.#isStirred = true;
    takeBack(this);
  }

  /** Resolves once the job is not parked. */
  whenRunning(): Promise<void> | undefined {
    if (!this.isParked) return undefined;
    this.stir();
    return new Promise((resolve) => this.#onResume.push(resolve));
  }

  resume(): Promise<unknown> | undefined {
    const { suspended, running } = this;
    if (suspended?.workflow.log.revision !== this.workflow.log.revision) return undefined;
    this.#stage = "over";
    running.continuation = suspended;
    return suspended.#goOnIn(running);
  }

  #goOnIn(running: WorkflowRun): Promise<unknown> {
    const { workflow } = this;
    workflow.running = running;
    this.#stage = "running";
    this.#follow(running);
    workflow.waits.lookAgain();
    workflow.replay.resume();
    for (const resolve of this.#onResume.splice(0)) resolve();
    return new Promise((resolve, reject) => {
      this.#onHandlerEnd = (end) => ("thrown" in end ? reject(end.thrown) : resolve(end.value));
      if (this.#handlerEnd) this.#onHandlerEnd(this.#handlerEnd);
    });
  }

  beforeSettling(how: Settling): Promise<void> | undefined {
    if (this.isOver) return undefined;
    return this.whenRunning() ?? (how === "snooze" ? undefined : this.workflow.replay.caughtUp());
  }

  handlerEnded(running: WorkflowRun, end: HandlerEnd): void {
    if (running === this.#first) {
      this.#handlerEnd = end;
      this.#onHandlerEnd?.(end);
      this.stir();
    }
    if (running !== this.running || !this.isRunning) return;
    const runsAgain = "thrown" in end || running.stage === "snoozed";
    if ("thrown" in end && this.workflow.failures.isFinal(end.thrown))
      running.permanent(end.thrown);
    const closing = runsAgain ? this.#closeForRetry() : this.#close();
    if (closing) void running.track(closing.catch((error) => this.abandon(error)));
  }

  /** The other steps finish and are stored. Failures that nothing has followed are to be tried again. */
  async #closeForRetry(): Promise<void> {
    const { replay, failures, writer, log } = this.workflow;
    this.#stage = "ended";
    replay.dropHeld((call) => replay.isBehind || failures.wouldKeep(call));
    replay.pause();
    await this.#noWork();
    for (const entry of log.entries) {
      if (entry.status !== "failed" || entry.kept || entry.outcomeOrder === null) continue;
      entry.outcomeOrder = null;
      writer.save(entry);
    }
    await writer.flush();
  }

  #close(): Promise<void> | undefined {
    const { replay, working, writer, failures } = this.workflow;
    const behind = replay.caughtUp();
    if (behind) {
      this.#stage = "returned";
      return behind.then(() => (this.isOver ? undefined : this.#close()));
    }
    this.#stage = "ended";
    replay.pause();
    for (const call of failures.unkept) {
      writer.save(call.entry);
      call.operation.onKept?.(call);
    }
    if (working.size === 0 && !writer.hasUnsaved) return undefined;

    const grace = new Cutoff();
    this.#grace = grace;
    const timer = setTimeout(() => grace.abort(undefined), LEFTOVER_GRACE);
    return grace
      .race(this.#noWork().then(() => writer.flush()))
      .catch(() => {})
      .finally(() => clearTimeout(timer));
  }

  stepOf(thrown: unknown, orRunning: boolean): string | undefined {
    const { failures, open, working } = this.workflow;
    const isRunning = (call: Call): boolean =>
      orRunning && call.entry.kind === "step" && working.has(call);
    return (failures.sourceOf(thrown) ?? [...open].find(isRunning))?.entry.name;
  }

  cutShort(): boolean {
    this.#grace?.abort(undefined);
    return this.#grace !== undefined;
  }

  #noWork(): Promise<void> {
    return new Promise((resolve) => {
      this.#onNoWork = resolve;
      if (this.workflow.working.size === 0) resolve();
    });
  }

  #follow(running: WorkflowRun): void {
    running.onEnd((_, reason) => {
      if (running === this.running && !this.isParked && !this.isOver) this.#over(reason);
    });
  }

  #over(reason: JobsError | undefined): void {
    const { replay, waits, open, working, root } = this.workflow;
    const hasEnded = this.#stage !== "running";
    this.#stage = "over";
    this.#reason = hasEnded ? undefined : reason;
    replay.pause();
    waits.stop();

    const cause =
      reason ??
      (working.size > 0 &&
        new JobsError("ALREADY_SETTLED", "The handler returned, and left this step running."));
    if (cause) {
      root.cutoff.abort(cause);
      this.#first.abort(cause);
    }
    if (!this.#reason) return;
    const calls = [...open];
    if (this.#handsBack || calls.some((call) => call.isWait && call.uses.wanted)) {
      this.running.returnToMiddleware?.();
      return;
    }
    // A step whose callback is running gives its answer when that ends.
    for (const call of calls)
      if (call.entry.kind === "step" && !call.inCallback) call.answer.reject(this.#reason);
  }
}

function never(): Promise<never> {
  return new Promise(() => {});
}
