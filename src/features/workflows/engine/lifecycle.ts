// The stages of a workflow, and the ways in which its run ends: the handler returns or throws, the job parks, or
// the worker interrupts it.
//
// The handler's own `catch` and `finally` must see only what an uninterrupted run would have seen. So a wait whose
// run has ended never settles, and an error of the queue's own ends the run whatever the handler catches. Where
// this file returns a promise that never settles, the handler simply stays suspended until it is garbage-collected.
import { isRefusal } from "../../../core/settle/outcomes.js";
import { isDataError, isOutage } from "../../../db/query-error.js";
import { JobsError } from "../../../errors.js";
import { failedWith, type Park, RELEASE } from "../../../worker/held-job.js";
import { quietRejection } from "../../../worker/running/handler-job.js";
import type {
  Continuation,
  HandlerEnd,
  Settling,
  WorkflowRun,
} from "../../../worker/running/run-controls.js";
import type { Waits } from "../waits/waits.js";
import type { Call, Outcome, Scope } from "./call.js";
import type { Cancels } from "./cancels.js";
import { LastSteps, type StepsInProgress } from "./last-steps.js";
import { reclaim } from "./resume.js";

/**
 * After this many calls in an interrupted run, further ones hang. A loop that catches every error would otherwise
 * spin.
 */
const MAX_LATE_ANSWERS = 100;

/**
 * - `parked`: the job is back in the table, but the handler may yet resume.
 * - `returned`: the handler has returned, and its replay has not caught up.
 * - `ended`: the handler has ended, and its last steps are finishing.
 * - `over`: the run has ended, and nothing more can be stored.
 */
type Stage = "running" | "parked" | "returned" | "ended" | "over";

/** What this file needs of workflow.ts. */
export interface Parts extends StepsInProgress {
  running: WorkflowRun;
  readonly waits: Waits;
  readonly cancels: Cancels;
  readonly root: Scope;
  readonly open: ReadonlySet<Call>;
  work(task: () => Promise<void>): Promise<void>;
}

export class Lifecycle<Workflow extends Parts = Parts> implements Continuation {
  readonly workflow: Workflow;
  /** A handler that is suspended in this process since the job parked, and may resume in place of a replay. */
  suspended: Lifecycle | undefined;

  #stage: Stage = "running";
  /** The run that called the handler. The handler has this run's `job`, and this run is told when the handler ends. */
  readonly #first: WorkflowRun;
  #handlerEnd: HandlerEnd | undefined;
  #onHandlerEnd: ((end: HandlerEnd) => void) | undefined;
  #onResume: (() => void)[] = [];
  readonly #onIdle: (() => void)[] = [];
  readonly #lastSteps: LastSteps;
  /** Why the run was interrupted, if it was. */
  #reason: JobsError | undefined;
  #resumeRequested = false;
  #isReleasing = false;
  #lateAnswers = 0;

  constructor(workflow: Workflow) {
    this.workflow = workflow;
    this.#first = workflow.running;
    this.#lastSteps = new LastSteps(workflow);
    this.#watchForEnd(workflow.running);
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

  /** If this call comes too late to start, gives the promise that the handler gets for it. */
  answerIfLate(origin: WorkflowRun, call: Call, byMiddleware: boolean): Promise<never> | undefined {
    const { kind } = call.operation;
    if (byMiddleware) {
      const late = origin.tooLate(kind);
      return late ? quietRejection(late) : undefined;
    }
    if (call.scope.lost) return never();
    if (this.#reason) {
      // A `catch` around a wait is meant for the wait's own outcome, so an interruption must not reach it.
      const throws = !call.isWait && !this.#isReleasing && this.#lateAnswers++ < MAX_LATE_ANSWERS;
      if (throws) return quietRejection(this.#reason);
      this.running.returnToMiddleware?.();
      return never();
    }
    if (this.#stage === "parked" || (this.#stage === "returned" && call.isKnown)) return undefined;
    if (this.#stage !== "running") return never();
    const late = this.running.tooLate(kind);
    return late ? quietRejection(late) : undefined;
  }

  /**
   * True if the run is over, so that this outcome cannot be stored. A step's promise is then rejected, to let an
   * interrupted handler unwind.
   */
  answeredAfterEnd(call: Call, { failure }: Outcome): boolean {
    if (this.isOver && this.#reason && !call.isWait)
      call.answer.reject(failure ? failure.thrown : this.#reason);
    return this.isOver;
  }

  /**
   * Fails the job, whatever the handler catches. If the handler has already returned, it only ends the last steps'
   * grace.
   */
  refuse(error: JobsError, permanent = true): Promise<never> {
    if (this.isParked) {
      this.#onResume.push(() => void this.refuse(error, permanent));
      this.requestResume();
    } else if (!this.#lastSteps.endGrace(error)) this.running.refuse(error, permanent);
    return quietRejection(error);
  }

  /** Ends the run for a fault of the queue's own, which no `catch` may take for a step's failure. */
  abandon(thrown: unknown): void {
    const { running } = this;
    const code = thrown instanceof JobsError && thrown.code;
    if (this.#lastSteps.endGrace(thrown)) return;
    if (code === "INVALID_STEP" || isRefusal(thrown) || (code && isDataError(thrown)))
      return void this.refuse(thrown as JobsError);

    const how = isOutage(thrown) || running.databaseFault ? "lost" : "threw";
    const message = "The job's steps could not be read or stored.";
    const reason = code === "LEASE_LOST" ? thrown : new JobsError("DATABASE_ERROR", message);
    running.interrupt(reason as JobsError, failedWith(running.job, { thrown, how }));
  }

  /** Has the job released as soon as its running steps have ended. */
  releaseWhenIdle(): void {
    this.#isReleasing = true;
  }

  onNoWork(): void {
    this.#lastSteps.onNoWork();
    this.workflow.replay.wake();
  }

  /** Has `task` run once the handler has got every outcome that there is. */
  whenIdle(task: () => void): void {
    this.#onIdle.push(task);
    this.requestResume();
    this.workflow.replay.wake();
  }

  onIdle(): void {
    const { waits, working } = this.workflow;
    if (!this.isRunning) return;
    const next = this.#onIdle.shift();
    if (next) {
      next();
      this.workflow.replay.wake();
    } else if (!this.#isReleasing) waits.endOrPark();
    else if (working.size === 0) this.#storeAndRelease();
  }

  /** As at a park, failures are stored first. Otherwise merely stopping a worker would make their steps run again. */
  #storeAndRelease(): void {
    const { workflow } = this;
    for (const { entry } of workflow.failures.unhandled) workflow.writer.saveOnce(entry);
    if (workflow.writer.hasUnsaved) void workflow.work(() => workflow.writer.flush());
    else this.releaseNow();
  }

  releaseNow(): void {
    this.#isReleasing = true;
    this.running.interrupt(
      new JobsError(
        "STOPPED",
        "The job is released between its steps, and continues in a later run.",
      ),
      RELEASE,
    );
  }

  park(outcome: Park): void {
    this.#stage = "parked";
    this.#resumeRequested = false;
    this.workflow.replay.pause();
    this.running.park(outcome);
  }

  /** If the job is parked, has it claimed again, because its handler has continued after all: see resume.ts. */
  requestResume(): void {
    if (!this.isParked || this.#resumeRequested) return;
    this.#resumeRequested = true;
    reclaim(this);
  }

  /** If the job is parked, asks for it to resume, and gives a promise for that. */
  whenRunning(): Promise<void> | undefined {
    if (!this.isParked) return undefined;
    this.requestResume();
    return new Promise((resolve) => this.#onResume.push(resolve));
  }

  /** A suspended handler can continue only if no other run has written to the log since the job parked. */
  resume(): Promise<unknown> | undefined {
    const { suspended, running } = this;
    if (suspended?.workflow.log.revision !== this.workflow.log.revision) return undefined;
    this.#stage = "over";
    running.continuation = suspended;
    return suspended.#continueIn(running);
  }

  #continueIn(running: WorkflowRun): Promise<unknown> {
    const { workflow } = this;
    workflow.running = running;
    this.#stage = "running";
    this.#watchForEnd(running);
    workflow.waits.lookAgain();
    workflow.replay.resume();
    for (const resolve of this.#onResume.splice(0)) resolve();
    return new Promise((resolve, reject) => {
      this.#onHandlerEnd = (end) => ("thrown" in end ? reject(end.thrown) : resolve(end.value));
      if (this.#handlerEnd) this.#onHandlerEnd(this.#handlerEnd);
    });
  }

  beforeSettling(how: Settling, byMiddleware: boolean): Promise<void> | undefined {
    if (this.isOver) return undefined;
    // Middleware continues after every park, so resuming for it would have the job reclaimed for ever.
    if (this.isParked) return byMiddleware ? undefined : this.whenRunning();
    if (how === "snooze") return undefined;
    const { replay, cancels } = this.workflow;
    return (byMiddleware ? undefined : replay.caughtUp()) ?? cancels.beforeSettling();
  }

  handlerEnded(running: WorkflowRun, end: HandlerEnd): void {
    if (running === this.#first) {
      this.#handlerEnd = end;
      this.#onHandlerEnd?.(end);
      this.requestResume();
    }
    if (running !== this.running || !this.isRunning) return;
    const runsAgain = "thrown" in end || running.stage === "snoozed";
    if ("thrown" in end && this.workflow.failures.isFinal(end.thrown))
      running.permanent(end.thrown);
    const closing = runsAgain ? this.#closeForRetry() : this.#close();
    if (closing) void running.track(closing.catch((error) => this.abandon(error)));
  }

  #closeForRetry(): Promise<void> {
    this.#stage = "ended";
    return this.#lastSteps.beforeRetry();
  }

  /** A replay that returns has to catch up first, since only that shows that it took the earlier run's path. */
  #close(): Promise<void> | undefined {
    const behind = this.workflow.replay.caughtUp();
    this.#stage = behind ? "returned" : "ended";
    if (!behind) return this.#lastSteps.afterReturn();
    return behind.then(() => (this.isOver ? undefined : this.#close()));
  }

  stepOf(thrown: unknown, orRunning: boolean): string | undefined {
    const { failures, open, working } = this.workflow;
    const isRunning = (call: Call): boolean =>
      orRunning && call.entry.kind === "step" && working.has(call);
    return (failures.sourceOf(thrown) ?? [...open].find(isRunning))?.entry.name;
  }

  cutShort(): boolean {
    return this.#lastSteps.endGrace();
  }

  #watchForEnd(running: WorkflowRun): void {
    running.onEnd((_, reason) => {
      if (running === this.running && !this.isParked && !this.isOver) this.#end(reason);
    });
  }

  #end(reason: JobsError | undefined): void {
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
    if (this.#isReleasing || calls.some((call) => call.isWait && call.uses.wanted)) {
      this.running.returnToMiddleware?.();
      return;
    }
    // A step whose callback is running is rejected later, when that callback ends.
    for (const call of calls)
      if (call.entry.kind === "step" && !call.inCallback) call.answer.reject(this.#reason);
  }
}

function never(): Promise<never> {
  return new Promise(() => {});
}
