import type { Spec } from "../core/seams.js";
import { JobsError } from "../errors.js";
import { formatDuration } from "../options.js";
import type { Handler } from "../types/worker.js";
import { Execution, type ExecutionContext } from "./execution.js";
import type { Isolate } from "./fresh-context.js";
import { handlerJobs } from "./handler-job.js";
import { HAND_BACK, type HeldJob, type Outcome } from "./held-job.js";
import { Loop } from "./loop.js";
import { type Load, noteRun } from "./prefetch.js";
import type { Host, Middleware, WorkerFeature } from "./seams.js";
import { isSuspect, lossesToAvoid } from "./suspects.js";

/** A job that has not started this long after its claim goes back. It may have been cancelled. */
const HOLD_LIMIT = 250;
/** Handlers that never wait for I/O let timers and sockets run after this long. */
const YIELD_AFTER = 10;

/** A name that a worker handles. */
export interface Handled {
  spec: Spec;
  handler: Handler;
  load: Load;
}

export interface ExecutorHooks extends Pick<ExecutionContext, "confirm" | "onCommitted"> {
  isolate: Isolate;
  /** This is to be stored for the job. */
  settle(job: HeldJob, outcome: Outcome): void;
  /** A slot came free, or jobs left the queue. */
  onRoom(): void;
  /** A suspect has ended, so those that were passed over may run. */
  onSuspectEnded(): void;
}

interface Queue extends Handled {
  /** Jobs that wait for a slot, the next one last. */
  jobs: HeldJob[];
  /** When it last started one, as a count. The longest wait wins a tie. */
  turn: number;
}

/** The worker's slots. It starts claimed jobs as they come free, and keeps the jobs' time. */
export class Executor {
  readonly #host: Host;
  readonly #hooks: ExecutorHooks;
  readonly #context: ExecutionContext;
  readonly #queues: Queue[];
  readonly #queueOf: Map<Spec, Queue>;
  readonly #running = new Set<Execution>();
  readonly #slow = new Set<Execution>();
  readonly #suspects = new Set<HeldJob>();
  readonly #clock: Loop;
  readonly #holdLimit: number;
  #turn = 0;
  #dispatching = false;
  /** When this turn of the event loop began to start jobs. */
  #burstStart: number | undefined;
  #nextCheck = Number.POSITIVE_INFINITY;

  constructor(host: Host, handled: Handled[], hooks: ExecutorHooks) {
    const { features } = host.tables;
    this.#host = host;
    this.#hooks = hooks;
    this.#queues = handled.map((name) => ({ ...name, jobs: [], turn: 0 }));
    this.#queueOf = new Map(this.#queues.map((queue) => [queue.spec, queue]));
    this.#holdLimit = Math.min(HOLD_LIMIT, host.lease);
    this.#context = {
      host,
      middleware: chain(features),
      handlerJob: handlerJobs(features),
      confirm: hooks.confirm,
      onCommitted: hooks.onCommitted,
      onEnd: (execution, outcome) => this.#ended(execution, outcome),
    };
    const onError = (error: unknown): void => host.reporter.error("time its jobs", error);
    this.#clock = new Loop(() => this.#checkTimes(), onError);
  }

  get idle(): boolean {
    return this.#running.size === 0 && !this.#hasQueued();
  }

  get running(): number {
    return this.#running.size;
  }

  /** The number of losses from which a job of this name may not start now, if there is one. */
  lossesToAvoid({ maxLostWorkers }: Spec): number | undefined {
    const suspects = [...this.#suspects].map(({ row, spec }) => ({ ...spec, losses: row.losses }));
    return lossesToAvoid(suspects, maxLostWorkers);
  }

  /** Takes jobs of one name, in the order in which they should start. */
  add(jobs: HeldJob[]): void {
    const queue = jobs[0] && this.#queueOf.get(jobs[0].spec);
    if (!queue) return;
    this.#setJobs(queue, jobs.toReversed().concat(queue.jobs));
    this.#checkBy(performance.now() + this.#holdLimit);
  }

  /** Drops a job that is no longer the worker's to run. */
  remove(job: HeldJob, reason: JobsError, outcome?: Outcome): void {
    job.execution?.interrupt(reason, outcome);
    const wasQueued = !job.execution && this.#takeQueued((queued) => queued === job).length > 0;
    if (wasQueued && outcome) this.#hooks.settle(job, HAND_BACK);
  }

  handBackQueued(): void {
    for (const job of this.#takeQueued(() => true)) this.#hooks.settle(job, HAND_BACK);
  }

  /** Interrupts what still runs. */
  stop(): void {
    const reason = new JobsError("STOPPED", "The worker is stopping.");
    for (const execution of [...this.#running]) execution.interrupt(reason, HAND_BACK);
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
      const job = queue?.jobs.pop();
      if (!queue || !job) break;
      queue.load.queued--;
      if (this.#mayStart(job, now)) this.#start(queue, job, now);
      else this.#handBack(job);
    }
    this.#dispatching = false;
  }

  /** The name with the fewest running jobs goes first, so that no backlog starves another. */
  #nextQueue(): Queue | undefined {
    let best: Queue | undefined;
    for (const queue of this.#queues) {
      const { load } = queue;
      if (load.queued === 0 || load.running >= load.concurrency) continue;
      if (!best || (load.running - best.load.running || queue.turn - best.turn) < 0) best = queue;
    }
    return best;
  }

  // The age is checked here and not only by a timer, since a handler may have blocked all timers.
  #mayStart(job: HeldJob, now: number): boolean {
    if (now - job.claimedAt >= this.#holdLimit) return false;
    const { losses } = job.row;
    return (
      !isSuspect(losses) || losses < (this.lossesToAvoid(job.spec) ?? Number.POSITIVE_INFINITY)
    );
  }

  #handBack(job: HeldJob): void {
    (this.#queueOf.get(job.spec) as Queue).load.allowance = 0;
    this.#hooks.settle(job, HAND_BACK);
  }

  #start(queue: Queue, job: HeldJob, now: number): void {
    if (this.#burstStart === undefined) {
      this.#burstStart = now;
      setImmediate(() => {
        this.#burstStart = undefined;
        this.dispatch();
      });
    }
    const execution = new Execution(this.#context, job, now);
    job.execution = execution;
    queue.load.running++;
    queue.turn = ++this.#turn;
    this.#running.add(execution);
    if (isSuspect(job.row.losses)) this.#suspects.add(job);
    this.#checkBy(now + Math.min(job.spec.timeout, HOLD_LIMIT));
    void this.#hooks.isolate(() => execution.run(queue.handler));
  }

  #ended(execution: Execution, outcome: Outcome | undefined): void {
    const { job } = execution;
    const { load } = this.#queueOf.get(job.spec) as Queue;
    this.#running.delete(execution);
    load.running--;
    if (this.#slow.size > 0 && this.#slow.delete(execution)) load.slow--;
    if (this.#suspects.size > 0 && this.#suspects.delete(job)) this.#hooks.onSuspectEnded();
    noteRun(load, (execution.endedAt as number) - execution.startedAt);
    if (outcome) this.#hooks.settle(job, outcome);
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
    const stale = this.#takeQueued((job) => now - job.claimedAt >= this.#holdLimit);
    for (const job of stale) this.#handBack(job);
    if (this.#hasQueued()) this.#checkBy(now + this.#holdLimit / 5);

    for (const execution of [...this.#running]) this.#checkTime(execution, now);
    this.dispatch();
    this.#hooks.onRoom();
    return undefined;
  }

  #checkTime(execution: Execution, now: number): void {
    const { job, startedAt } = execution;
    const { timeout } = job.spec;
    if (execution.endedAt !== undefined) return;
    if (now >= startedAt + timeout) {
      const message = `The handler ran past its timeout of ${formatDuration(timeout)}.`;
      execution.interrupt(new JobsError("TIMED_OUT", message));
      return;
    }
    const slow = now >= startedAt + HOLD_LIMIT;
    if (slow && !this.#slow.has(execution)) {
      this.#slow.add(execution);
      (this.#queueOf.get(job.spec) as Queue).load.slow++;
      job.started = true;
      if (job.ahead) void this.#hooks.confirm(job);
    }
    this.#checkBy(startedAt + (slow ? timeout : Math.min(timeout, HOLD_LIMIT)));
  }

  #hasQueued(): boolean {
    return this.#queues.some((queue) => queue.jobs.length > 0);
  }

  #takeQueued(matches: (job: HeldJob) => boolean): HeldJob[] {
    const taken: HeldJob[] = [];
    const stays = (job: HeldJob): boolean => !matches(job) || !taken.push(job);
    for (const queue of this.#queues) this.#setJobs(queue, queue.jobs.filter(stays));
    return taken;
  }

  #setJobs(queue: Queue, jobs: HeldJob[]): void {
    queue.jobs = jobs;
    queue.load.queued = jobs.length;
  }
}

/** The features' middleware as one, the first outermost. */
function chain(features: readonly WorkerFeature[]): Middleware | undefined {
  const all = features.flatMap((feature) => feature.middleware ?? []);
  if (all.length === 0) return undefined;
  return all.reduceRight(
    (inner, outer) => (running, next) => outer(running, () => inner(running, next)),
  );
}
