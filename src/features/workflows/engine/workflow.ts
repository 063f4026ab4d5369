// One handler's calls, from its first to its end. A `Workflow` holds the parts that work on them, and takes each
// call through the first half of its life:
//
//   ask (the handler makes it) → admit (replay.ts lets it start) → start (its work runs)
//
// outcomes.ts has the second half. A call whose outcome is in the log is never admitted, and goes straight there.
import type { JobsError } from "../../../errors.js";
import { calledFrom } from "../../../worker/running/called-from.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { LostReceives } from "../messages/receive.js";
import { LogWriter } from "../storage/log-writer.js";
import { Waits } from "../waits/waits.js";
import { Call, type Operation, Scope } from "./call.js";
import { Cancels } from "./cancels.js";
import { EarlyRelease } from "./early-release.js";
import { Failures } from "./failures.js";
import { Lifecycle } from "./lifecycle.js";
import { type Entry, Log } from "./log.js";
import { Outcomes } from "./outcomes.js";
import {
  afterRestart,
  afterSnooze,
  changedMeaning,
  diverged,
  misplacedWait,
  overLimit,
  repeatedName,
  waitInMiddleware,
} from "./refusals.js";
import { hasStandIn, standInFor } from "./rehearsal.js";
import { Replay } from "./replay.js";

export class Workflow {
  /** The run that the handler is in. It changes if the job is parked and the handler later resumes: see resume.ts. */
  running: WorkflowRun;
  readonly log: Log;
  readonly replay: Replay;
  readonly writer: LogWriter;
  readonly waits: Waits;
  readonly lifecycle: Lifecycle<Workflow>;
  readonly outcomes: Outcomes = new Outcomes(this);
  readonly cancels: Cancels = new Cancels(this);
  readonly earlyRelease: EarlyRelease;
  readonly lostReceives = new LostReceives();
  readonly failures = new Failures();
  readonly root = new Scope();
  /** The calls that the handler has no answer to yet. */
  readonly open = new Set<Call>();
  /** The calls whose start is under way, and other tasks that keep the job from parking. */
  readonly working = new Set<object>();
  /** How many callbacks of `job.step` are running. */
  callbacks = 0;

  /** The latest call under each name, and those of them that were made inside another step. */
  readonly #named = new Map<string, Call>();
  readonly #nested: Call[] = [];
  readonly #onAdmit = new Map<Call, (storeFirst: boolean) => void>();
  /** How many of the open calls have a place in the order. */
  #ordered = 0;

  constructor(running: WorkflowRun, log = new Log()) {
    const { spec, row } = running.job;
    const { version = 1 } = spec;
    this.running = running;
    this.log = log;
    this.earlyRelease = new EarlyRelease(this);
    this.writer = new LogWriter(this);
    this.waits = new Waits(this);
    this.lifecycle = new Lifecycle<Workflow>(this);
    this.replay = new Replay(
      log,
      {
        admit: (call) => this.#admit(call),
        handOut: (call) => this.outcomes.handOut(call),
        onReordered: (entries) => {
          for (const entry of entries) this.writer.save(this.#stamped(entry));
        },
        onIdle: () => this.lifecycle.onIdle(),
        onBranchError: (thrown) => this.lifecycle.abandon(thrown),
        // During a rolling deploy, the next attempt may find a worker with the version that wrote the log.
        onDiverged: (expected, instead) =>
          this.lifecycle.refuse(diverged(expected, instead), log.version <= version),
      },
      { mayReorder: version > log.version, maxStall: 0.75 * (row.timeout ?? spec.timeout) },
    );
  }

  /**
   * Takes a call, and gives the promise for its answer. `origin` is the run whose `job` object the handler used,
   * which is an earlier run than `running` if the handler has resumed.
   */
  ask(origin: WorkflowRun, scope: Scope, operation: Operation): Promise<unknown> {
    const { lifecycle, log, running } = this;
    const { name, kind } = operation;
    const byMiddleware = origin.calledByMiddleware;
    if (byMiddleware && kind !== "step") return lifecycle.refuse(waitInMiddleware(operation));
    if (running.stage === "snoozed") return lifecycle.refuse(afterSnooze(operation));
    if (running.stage === "restarting" && lifecycle.isRunning && !scope.lost)
      return lifecycle.refuse(afterRestart(operation));

    const last = this.#named.get(name);
    const nth = last ? last.entry.try + 1 : 1;
    const call = new Call(operation, scope, nth, log.find(name, nth));
    const misplaced =
      call.entry.outcomeOrder === null &&
      this.#mayPark(call, byMiddleware) &&
      this.#misplaced(call);
    if (misplaced) return lifecycle.refuse(misplaced);
    const late = lifecycle.answerIfLate(origin, call, byMiddleware);
    if (late) return late;
    if (last && !mayBeRepeated(last, this.open)) return lifecycle.refuse(repeatedName(operation));

    const { entry } = call;
    const refusal = call.isKnown && changedMeaning(operation, entry);
    if (refusal) return lifecycle.refuse(refusal);

    this.#named.set(name, call);
    this.open.add(call);
    scope.calls.add(call);
    call.detached = kind === "step" && entry.callOrder === null && (byMiddleware || this.#inStep());
    if (call.detached) this.#askDetached(call, byMiddleware);
    else this.#askInOrder(call);
    return call.answer.promise;
  }

  #askInOrder(call: Call): void {
    const { replay, failures } = this;
    const hasOutcome = call.entry.outcomeOrder !== null;
    if (this.#ordered++ > 0) this.log.overlapped = true;
    call.madeAfter = replay.count;
    call.cause = replay.latest;
    call.failuresSeen = failures.count;
    call.uses.onUse = () =>
      call.isWait ? this.#used(call) : this.waits.has(call) && this.waits.used(call);

    // Starting from a promise that is made here lets the call's work run in the handler's async context.
    if (!hasOutcome) {
      const admitted = new Promise<boolean>((resolve) => this.#onAdmit.set(call, resolve));
      const releases = call.entry.kind === "step" && this.earlyRelease.comesBefore(call.entry);
      void admitted.then((storeFirst) => this.#start(call, storeFirst, releases));
    }
    // Starting a call after a failure makes that failure final. But the error may be about to end the handler, and
    // the call may come from a pool of promises that has merely started its next step. So such a call is held for a
    // moment.
    replay.add(call, failures.wouldHandle(call) || this.lifecycle.isParked);
    if (hasOutcome) this.outcomes.fromLog(call);
    if (call.isKnown && !hasStandIn(this.running, call)) call.operation.onReplay?.(call);
    this.lifecycle.requestResume();
  }

  /** A detached step is outside the replay's order. Only its value is stored, and the handler gets that at once. */
  #askDetached(call: Call, byMiddleware: boolean): void {
    if (!byMiddleware) this.#nested.push(call);
    if (call.entry.status === "completed") {
      this.outcomes.fromLog(call);
      return;
    }
    call.entry.details.detached = true;
    call.entry.details.order = this.log.nextOrder();
    if (!this.#enter(call)) return;
    const started = Promise.resolve().then(() => this.#start(call, false, false));
    if (byMiddleware) void this.running.track(started);
  }

  /**
   * Gives a function that frees the names of the steps nested from now on, so that the outer step can be tried
   * again.
   */
  nestedFromHere(): () => void {
    const from = this.#nested.length;
    return () => {
      for (const call of this.#nested.splice(from)) this.freeName(call);
    };
  }

  #inStep(): boolean {
    // Only the stack can tell a call inside a step's callback from one in another branch that runs at the same
    // time.
    return this.callbacks > 0 && calledFrom("awaitJobStep");
  }

  /** A step in a middleware or in another step never parks the job. It waits for its next attempt in memory. */
  #mayPark({ operation: { kind, isCounted = false } }: Call, byMiddleware: boolean): boolean {
    return kind !== "step" || (isCounted && !byMiddleware && !this.#inStep());
  }

  #misplaced({ entry }: Call): JobsError | undefined {
    return misplacedWait(this.running, entry.kind, () => this.#inStep());
  }

  /**
   * The handler has awaited a wait, or chained something to it. It may have done that in a place where no job can
   * park.
   */
  #used(call: Call): void {
    if (!this.open.has(call)) return;
    const { replay, lifecycle } = this;
    // Only the stack can tell where the handler is now. Reading it is slow, and needless if the handler cannot have
    // gone anywhere since it made the call.
    const isAsItWas =
      call.madeAfter === replay.count &&
      replay.followsOutcome &&
      this.callbacks === 0 &&
      !this.running.host.database.embedded;
    const refusal = !isAsItWas && call.entry.outcomeOrder === null && this.#misplaced(call);
    if (refusal) {
      void lifecycle.refuse(refusal);
      // This is called from inside `await`, which has yet to attach itself to the promise.
      queueMicrotask(() => call.answer.reject(refusal));
      return;
    }
    call.madeAfter = replay.count;
    this.waits.used(call);
  }

  #admit(call: Call): void {
    const { entry, operation } = call;
    const start = this.#onAdmit.get(call) as (storeFirst: boolean) => void;
    this.#onAdmit.delete(call);
    if (call.scope.lost) return;
    const refusal = !call.isKnown && this.lostReceives.refusalOf(call);
    if (refusal) return void this.lifecycle.refuse(refusal);

    const changes = entry.status !== "open" || entry.callOrder === null;
    if (!this.#enter(call)) return;
    this.handleFailuresBefore(call);
    entry.callOrder ??= this.log.nextOrder();
    if (call.gap !== undefined) entry.details.gap = call.gap;
    // A call is stored before it starts, since a replay could not otherwise know that the handler took this path. A
    // call that is the only open one in a simple log has no rival, so it saves that write: a step is first stored
    // with its outcome, and a `job.call` with its children.
    const isLone = !this.log.overlapped && !this.log.isOrderSensitive && !this.writer.hasUnsaved;
    const storeFirst = !isLone || !operation.start;
    if (changes && storeFirst) this.writer.save(entry);
    // A race needs no write of its own, because the first calls of its branches store it along with themselves.
    if (changes && entry.kind === "race") this.writer.save(entry);
    start(storeFirst && entry.kind !== "race");
  }

  /** Makes final the failures that the handler had got when it made this call: see failures.ts. */
  handleFailuresBefore(call: Pick<Call, "failuresSeen">): void {
    for (const failed of this.failures.markHandledBefore(call)) {
      this.log.hasHandledError = true;
      this.running.progressedAt = performance.now();
      this.writer.save(failed.entry);
      failed.operation.onHandled?.(failed);
    }
  }

  /** Makes the call's entry an open one in the log. It gives false if the log has no room. */
  #enter(call: Call): boolean {
    const { entry } = call;
    const isNew = !this.log.has(entry);
    const refusal = isNew && overLimit(this.log);
    if (refusal) {
      void this.lifecycle.refuse(refusal);
      return false;
    }
    if (isNew) this.log.add(entry);
    entry.status = "open";
    entry.startedAt = performance.now();
    this.#stamped(entry).attempt = this.running.job.row.attempt;
    this.working.add(call);
    return true;
  }

  /**
   * Records the definition's `version` in an entry, so that a higher version frees the job from its order only
   * once.
   */
  #stamped(entry: Entry): Entry {
    const { version = 1 } = this.running.job.spec;
    if (version > 1) entry.details.version = Math.max(version, entry.details.version ?? 1);
    return entry;
  }

  #start(call: Call, storeFirst: boolean, releases: boolean): Promise<void> {
    call.starting = this.work(async () => {
      if (storeFirst) await this.writer.flush();
      if (call.scope.lost || this.lifecycle.isOver) return;
      if (releases) return this.lifecycle.releaseWhenIdle();
      if (hasStandIn(this.running, call))
        return this.outcomes.finish(call, standInFor(this.running, call));
      await call.operation.start?.(call);
      if (call.isWait && call.entry.outcomeOrder === null && !call.scope.lost) this.waits.add(call);
    }, call);
    return call.starting;
  }

  /** Runs a task, during which the job cannot park. An error in the task ends the run, so this never rejects. */
  async work(task: () => Promise<void>, call?: Call): Promise<void> {
    const token = call ?? task;
    this.working.add(token);
    try {
      await task();
    } catch (error) {
      this.lifecycle.abandon(error);
    }
    this.stopWaitingFor(token);
  }

  stopWaitingFor(token: object): void {
    if (this.working.delete(token) && this.working.size === 0) this.lifecycle.onNoWork();
  }

  /** Lets the handler use this call's name again, as if the call had not been made. */
  freeName({ entry }: Call): void {
    this.#named.delete(entry.name);
  }

  /** Removes a call that has been answered, or whose branch has lost, from the open calls. */
  forget(call: Call): void {
    if (this.open.delete(call) && !call.detached) this.#ordered--;
    call.scope.calls.delete(call);
    this.waits.remove(call);
  }
}

/** A call that has thrown may be made again under its name, unless it has children or branches. */
function mayBeRepeated(last: Call, open: Set<Call>): boolean {
  const { kind, error, details } = last.entry;
  return !open.has(last) && error !== undefined && kind !== "race" && !details.ids;
}
