import { startsOnce } from "../../core/define/spec.js";
import type { Spec } from "../../core/hooks.js";
import { MAX_WAIT_FOR_SLOT } from "../../core/types.js";
import { JobsError } from "../../errors.js";
import { formatDuration } from "../../options.js";
import type { Handler } from "../../types/job.js";
import { type Load, noteRelease, noteRun } from "../claiming/prefetch.js";
import { isSuspect, lossesToAvoid } from "../claiming/suspects.js";
import { failedWith, type HeldJob, type Outcome, RELEASE, type Task } from "../held-job.js";
import type { Host, Middleware, SharedHandler, WorkerFeature } from "../hooks.js";
import { Loop } from "../loop.js";
import { attempt } from "./attempt.js";
import { Execution, type ExecutionContext, type Slot } from "./execution.js";
import type { Isolate } from "./fresh-context.js";
import { handlerJobs } from "./handler-job.js";

/**
 * A run that has lasted this many milliseconds counts as slow, and the start of a prefetched job is then
 * recorded.
 */
const SLOW = 250;
/**
 * After starting jobs for this many milliseconds, the executor lets timers and sockets run, even if no
 * handler waits for I/O.
 */
const YIELD_AFTER = 10;

/** A name that a worker handles. */
export interface Handled {
  spec: Spec;
  handler: Handler | SharedHandler;
  load: Load;
}

export interface ExecutorHooks extends Pick<ExecutionContext, "confirm" | "onCommitted"> {
  isolate: Isolate;
  /** This is to be stored for the job. */
  settle(job: HeldJob, outcome: Outcome): void;
  /** A slot came free, or jobs left the queue. */
  onRoom(): void;
  /**
   * A suspected poison job has ended, so the suspects that were kept apart from it may run: see
   * suspects.ts.
   */
  onSuspectEnded(): void;
}

interface NameQueue extends Handled {
  /** The tasks that are waiting for a slot, the next one last. */
  tasks: Task[];
  /**
   * The executor's count of starts when this name last started a task. The name that has waited longest
   * wins a tie.
   */
  turn: number;
}

interface UsedSlot extends Slot {
  queue: NameQueue;
  runs: Execution[];
  /** How many of the runs have not ended. */
  left: number;
  slow: boolean;
  /** The shortest timeout among the slot's jobs. */
  timeout: number;
}

/**
 * The worker's slots. It starts claimed jobs as slots come free, and enforces their timeouts with one
 * timer for all. A prefetched job that gets no slot in time is released, so that another worker can run
 * it. A handler that ignores its timeout cannot be stopped: it loses its slot, and runs on unobserved.
 */
export class Executor {
  readonly #host: Host;
  readonly #hooks: ExecutorHooks;
  readonly #context: ExecutionContext;
  readonly #queues: NameQueue[];
  readonly #queueOf: Map<Spec, NameQueue>;
  readonly #running = new Set<UsedSlot>();
  readonly #suspects = new Set<HeldJob>();
  readonly #clock: Loop;
  readonly #maxWait: number;
  #turn = 0;
  #dispatching = false;
  /** When the executor began to start jobs in this iteration of the event loop. */
  #burstStart: number | undefined;
  #nextCheck = Number.POSITIVE_INFINITY;

  constructor(host: Host, handled: Handled[], hooks: ExecutorHooks) {
    const { features } = host.tables;
    this.#host = host;
    this.#hooks = hooks;
    this.#queues = handled.map((name) => ({ ...name, tasks: [], turn: 0 }));
    this.#queueOf = new Map(this.#queues.map((queue) => [queue.spec, queue]));
    this.#maxWait = Math.min(MAX_WAIT_FOR_SLOT, host.lease);
    this.#context = {
      host,
      middleware: chain(features),
      beforeHandler: features.flatMap((feature) => feature.beforeHandler ?? []),
      handlerJob: handlerJobs(features),
      confirm: hooks.confirm,
      onCommitted: hooks.onCommitted,
    };
    this.#clock = new Loop(() => this.#checkTimes(), host.reporter.errorsOf("time its jobs"));
  }

  get idle(): boolean {
    return this.#running.size === 0 && !this.#hasQueued();
  }

  get running(): number {
    return this.#running.size;
  }

  /**
   * The number of lost workers from which a job of this name may not start now. Undefined if any job
   * may.
   */
  lossesToAvoid({ maxLostWorkers }: Spec): number | undefined {
    const suspects = [...this.#suspects].map(({ row, spec }) => ({ ...spec, losses: row.losses }));
    return lossesToAvoid(suspects, maxLostWorkers);
  }

  /** Takes tasks of one name, in the order in which they should start. */
  add(tasks: Task[]): void {
    const queue = tasks[0] && this.#queueOf.get(tasks[0][0].spec);
    if (!queue) return;
    this.#setTasks(queue, tasks.toReversed().concat(queue.tasks));
    this.#checkBy(performance.now() + this.#maxWait);
  }

  /**
   * Drops a job that is no longer the worker's to run. If it was in a batch that had not started, the
   * rest are released.
   */
  remove(job: HeldJob, reason: JobsError, outcome?: Outcome): void {
    job.execution?.interrupt(reason, outcome);
    if (job.startedAt !== undefined) return;
    for (const queued of this.#takeQueued((task) => task.includes(job)).flat()) {
      if (queued !== job || outcome) this.#hooks.settle(queued, RELEASE);
    }
  }

  releaseQueued(): void {
    for (const task of this.#takeQueued(() => true)) this.#release(task);
  }

  /**
   * Interrupts the jobs that still run at the end of a drain's window, and releases them. A job that has
   * had nearly the whole window, and has completed no step, would be started and cut off for ever, so
   * its attempt fails.
   */
  timeIsUp(): void {
    const { window } = this.#host;
    const tooLong = new JobsError(
      "TIMED_OUT",
      `The work did not fit into drain({ for: "${formatDuration(window.length)}" }). Give the drain more time, or split the work into shorter steps.`,
    );
    this.releaseQueued();
    for (const { runs, startedAt } of [...this.#running])
      for (const run of runs) {
        window.close(run.job.spec);
        if (window.isEarly(run.progressedAt ?? startedAt)) run.interrupt(tooLong);
        else interruptAndRelease(run);
      }
  }

  /** Interrupts and releases the jobs that still run. */
  stop(): void {
    for (const { runs } of [...this.#running]) for (const run of runs) interruptAndRelease(run);
    void this.#clock.stop();
  }

  /** Fills the free slots. */
  dispatch(): void {
    if (this.#dispatching) return;
    this.#dispatching = true;
    while (this.#running.size < this.#host.concurrency) {
      const now = performance.now();
      if (this.#burstStart !== undefined && now - this.#burstStart > YIELD_AFTER) break;
      const queue = this.#nextQueue();
      const task = queue?.tasks.pop();
      if (!queue || !task) break;
      queue.load.queued--;
      if (this.#mayStart(task[0], now)) this.#start(queue, task, now);
      else this.#release(task);
    }
    this.#dispatching = false;
  }

  /** The name with the fewest running jobs goes first, so that no backlog starves another. */
  #nextQueue(): NameQueue | undefined {
    let best: NameQueue | undefined;
    for (const queue of this.#queues) {
      const { load } = queue;
      if (load.queued === 0 || load.running >= load.concurrency) continue;
      if (!best || (load.running - best.load.running || queue.turn - best.turn) < 0) best = queue;
    }
    return best;
  }

  // A job that was claimed long ago may have been cancelled since. Its age is checked here and not
  // only by a timer, since a handler may have blocked all timers.
  #mayStart(job: HeldJob, now: number): boolean {
    if (now - job.claimedAt >= this.#maxWait || !this.#host.window.admits(job.spec)) return false;
    const { losses } = job.row;
    return (
      !isSuspect(losses) || losses < (this.lossesToAvoid(job.spec) ?? Number.POSITIVE_INFINITY)
    );
  }

  #release(task: Task): void {
    noteRelease((this.#queueOf.get(task[0].spec) as NameQueue).load);
    for (const job of task) this.#hooks.settle(job, RELEASE);
  }

  #start(queue: NameQueue, task: Task, now: number): void {
    if (this.#burstStart === undefined) {
      this.#burstStart = now;
      setImmediate(() => {
        this.#burstStart = undefined;
        this.dispatch();
      });
    }
    const slot: UsedSlot = {
      queue,
      runs: [],
      left: task.length,
      slow: false,
      timeout: shortestTimeout(task),
      startedAt: now,
      onEnd: (run, outcome) => this.#ended(slot, run, outcome),
    };
    slot.runs = task.map((job) => new Execution(this.#context, job, slot));
    // A suspected poison job never runs in a batch.
    if (isSuspect(task[0].row.losses)) this.#suspects.add(task[0]);
    queue.load.running++;
    queue.turn = ++this.#turn;
    this.#running.add(slot);
    this.#checkBy(now + Math.min(slot.timeout, SLOW));

    const { handler } = queue;
    const { isolate } = this.#hooks;
    const handlers =
      typeof handler === "function" ? [handler] : isolate(() => handler.share(slot.runs));
    slot.runs.forEach(
      (run, place) => void isolate(() => attempt.awaitJobHandler(run, handlers[place] as Handler)),
    );
  }

  #ended(slot: UsedSlot, { job }: Execution, outcome: Outcome | undefined): void {
    if (this.#suspects.size > 0 && this.#suspects.delete(job)) this.#hooks.onSuspectEnded();
    if (outcome) this.#hooks.settle(job, outcome);
    if (--slot.left > 0) return;

    const { load } = slot.queue;
    this.#running.delete(slot);
    load.running--;
    if (slot.slow) load.slow--;
    // A crash fails an at-most-once job whether it has started or not. With no run time noted, its name
    // is never prefetched.
    if (!startsOnce(job.spec)) noteRun(load, (job.endedAt as number) - slot.startedAt);
    // A handler with steps decides for each step whether it fits into the window.
    if (this.#host.window.isLimited && !slot.runs[0]?.continuation)
      this.#host.window.noteWork(job.spec, (job.endedAt as number) - slot.startedAt);
    this.dispatch();
    this.#hooks.onRoom();
  }

  // One timer serves every job.
  #checkBy(time: number): void {
    if (time >= this.#nextCheck) return;
    this.#nextCheck = time;
    this.#clock.wake(time - performance.now());
  }

  #checkTimes(): undefined {
    const now = performance.now();
    this.#nextCheck = Number.POSITIVE_INFINITY;
    const stale = this.#takeQueued(([job]) => now - job.claimedAt >= this.#maxWait);
    for (const task of stale) this.#release(task);
    if (this.#hasQueued()) this.#checkBy(now + this.#maxWait / 5);

    for (const slot of [...this.#running]) if (slot.left > 0) this.#checkTime(slot, now);
    this.dispatch();
    this.#hooks.onRoom();
    return undefined;
  }

  #checkTime(slot: UsedSlot, now: number): void {
    const { queue, runs, startedAt, timeout } = slot;
    if (now >= startedAt + timeout) {
      const message = `The handler ran past its timeout of ${formatDuration(timeout)}.`;
      const reason = new JobsError("TIMED_OUT", message);
      for (const run of runs) run.interrupt(reason);
      return;
    }
    if (!slot.slow && now >= startedAt + SLOW) {
      slot.slow = true;
      queue.load.slow++;
      for (const { job } of runs) {
        job.started = true;
        if (job.prefetched) void this.#hooks.confirm(job);
      }
    }
    this.#checkBy(startedAt + (slot.slow ? timeout : Math.min(timeout, SLOW)));
  }

  #hasQueued(): boolean {
    return this.#queues.some((queue) => queue.tasks.length > 0);
  }

  #takeQueued(matches: (task: Task) => boolean): Task[] {
    const taken: Task[] = [];
    const stays = (task: Task): boolean => !matches(task) || !taken.push(task);
    for (const queue of this.#queues) this.#setTasks(queue, queue.tasks.filter(stays));
    return taken;
  }

  #setTasks(queue: NameQueue, tasks: Task[]): void {
    queue.tasks = tasks;
    queue.load.queued = tasks.length;
  }
}

function interruptAndRelease(run: Execution): void {
  const reason = new JobsError("STOPPED", "The worker is stopping.");
  const lost = startsOnce(run.job.spec) && failedWith(run.job, { thrown: reason, how: "lost" });
  run.interrupt(reason, lost || RELEASE);
}

function shortestTimeout(task: Task): number {
  let shortest = Number.POSITIVE_INFINITY;
  for (const { row, spec } of task) shortest = Math.min(shortest, row.timeout ?? spec.timeout);
  return shortest;
}

/** The features' middleware as one, the first outermost. */
function chain(features: readonly WorkerFeature[]): Middleware | undefined {
  const all = features.flatMap((feature) => feature.middleware ?? []);
  if (all.length === 0) return undefined;
  return all.reduceRight(
    (inner, outer) => (running, next) => outer(running, () => inner(running, next)),
  );
}
