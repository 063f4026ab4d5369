import type { Spec } from "../core/hooks.js";
import { REVIEW_MARKS } from "../core/notify.js";
import type { LeaseState } from "../core/settle/fence.js";
import type { MarkRange } from "../core/types.js";
import { ClaimScheduler } from "./claiming/claim-scheduler.js";
import { Fetcher, type FetcherHooks } from "./claiming/fetcher.js";
import { Stalls } from "./claiming/stalls.js";
import { type HeldJob, isRelease, jobsOf } from "./held-job.js";
import type { Host } from "./hooks.js";
import type { Pipeline } from "./pipeline.js";
import { Duty, STANDBY_DELAY } from "./polling/duty.js";
import { Listener } from "./polling/listener.js";
import { Poller } from "./polling/poller.js";
import type { Handled } from "./running/executor.js";

export interface IntakeHooks {
  /** False once the worker should claim nothing more. */
  isOpen(): boolean;
  /** A poll has found marked rows. */
  onMarks(ranges: MarkRange[]): void;
  /** A claim has ended, or there was none to make. */
  onProgress(): void;
  onClaimFailed(error: unknown): void;
}

/**
 * Finds due jobs and feeds them into the pipeline. The poller and the listener learn which names may have
 * due jobs, the scheduler shares the free slots between those names, and each name's fetcher claims its jobs.
 *
 * All that it knows about due jobs is a hint. A wrong hint costs an empty claim, and a missing one delays
 * a job until the next poll.
 */
export class Intake {
  readonly poller: Poller;
  readonly listener: Listener;
  readonly scheduler: ClaimScheduler;
  /** How many claims have got jobs so far. */
  claims = 0;

  readonly #host: Host;
  readonly #pipeline: Pipeline;
  readonly #hooks: IntakeHooks;
  readonly #fetcherOf: Map<string, Fetcher>;
  readonly #duty: Duty;
  readonly #stalls: Stalls;
  #starting = false;

  constructor(host: Host, handled: Handled[], pipeline: Pipeline, hooks: IntakeHooks) {
    this.#host = host;
    this.#pipeline = pipeline;
    this.#hooks = hooks;
    const fetcherHooks = this.#fetcherHooks();
    const fetchers = handled.map((name) => new Fetcher(host, name, fetcherHooks));
    this.#fetcherOf = new Map(fetchers.map((fetcher) => [fetcher.spec.name, fetcher]));
    this.scheduler = new ClaimScheduler(host, fetchers, {
      mayClaim: (fetcher) => this.#mayClaim(fetcher),
      onProgress: hooks.onProgress,
    });
    this.#stalls = new Stalls(
      () => pipeline.leases.held.size > 0 || this.scheduler.claiming,
      (ms) => pipeline.leases.stalled(ms),
    );
    this.poller = new Poller(host, this.scheduler, {
      onMarks: hooks.onMarks,
      standbyDelay: () => (this.#duty.isElsewhere ? STANDBY_DELAY : 0),
    });
    this.listener = new Listener(host, () => this.#catchUp());
    this.#duty = new Duty(host, {
      isFree: () => this.#isFree(),
      onVacant: () => this.poller.expect(0),
    });
  }

  /** The first poll runs while the listener connects. Claims begin only afterwards, once the scheduler is woken. */
  async start(): Promise<void> {
    this.#starting = true;
    this.poller.expect(0);
    await this.listener.start();
    this.#starting = false;
  }

  /** Resolves once no poll or claim is under way. The listener goes on, so that running jobs still hear of cancels. */
  async stop(): Promise<void> {
    await Promise.all([this.scheduler.stop(), this.poller.stop(), this.#duty.stop()]);
  }

  /** Why the last poll, or the last claim of some name, failed. */
  get failure(): { error: unknown } | undefined {
    return this.poller.failure ?? this.scheduler.all.find(({ failure }) => failure)?.failure;
  }

  /** These names may have due jobs. Names that this worker does not handle are ignored. */
  claimSoon(names: readonly string[]): void {
    for (const name of names) {
      const fetcher = this.#fetcherOf.get(name);
      if (!fetcher) continue;
      fetcher.mayHaveDue = true;
      this.scheduler.wake();
      this.poller.sawActivity();
    }
  }

  /** Gives true if the notification told of new jobs for this worker, or of new marks. */
  notified(topic: string): boolean {
    if (topic !== REVIEW_MARKS && !this.#fetcherOf.has(topic)) {
      this.#duty.notified(topic);
      return false;
    }
    if (this.#duty.isElsewhere) {
      this.poller.expect(STANDBY_DELAY);
      return true;
    }
    if (topic === REVIEW_MARKS) this.poller.expect(0);
    else this.claimSoon([topic]);
    this.poller.sawActivity();
    this.#duty.reconsider(false);
    return true;
  }

  /** A job that leaves the pipeline may be due again, or may have made room under a limit. */
  jobFinished(job: HeldJob, state: LeaseState): void {
    const { claimer } = this.#fetcherOf.get(job.spec.name) as Fetcher;
    // A released job returns to a place that the claims' cursor has passed.
    if (isRelease(job.outcome)) claimer.resumeAt(undefined);
    // The statement that parks a job says so itself if the job is due at once.
    const mayBeDue = state === "pending" && job.outcome?.kind !== "park";
    if (mayBeDue || claimer.limited) this.claimSoon([job.spec.name]);
  }

  /** The fetcher of this name, if a completion may claim successors for it now. */
  fetcherForSuccessors({ name }: Spec): Fetcher | undefined {
    const fetcher = this.#fetcherOf.get(name) as Fetcher;
    return fetcher.takesSuccessors && this.#mayClaim(fetcher) ? fetcher : undefined;
  }

  hasSlotFor(name: string): boolean {
    const { load } = this.#fetcherOf.get(name) as Fetcher;
    const { executor } = this.#pipeline;
    return load.running < load.concurrency && executor.running < this.#host.concurrency;
  }

  #fetcherHooks(): FetcherHooks {
    const host = this.#host;
    const pipeline = this.#pipeline;
    return {
      isStopping: host.isStopping,
      termsFor: (spec) => {
        this.#stalls.watch();
        const avoidLosses = pipeline.executor.lossesToAvoid(spec);
        return { lease: pipeline.leases.lengthFor(spec), avoidLosses };
      },
      // An embedded database blocks the event loop with the claim itself.
      stalledSince: (time) => (host.database.embedded ? 0 : this.#stalls.since(time)),
      onClaimed: (tasks, oversized) => {
        this.claims++;
        if (host.isStopping()) pipeline.take([], [...jobsOf(tasks), ...oversized]);
        else pipeline.take(tasks, oversized);
        this.poller.sawActivity();
        this.#duty.reconsider(true);
      },
      onOpening: (ms) => this.poller.expect(ms),
      onError: this.#hooks.onClaimFailed,
    };
  }

  /** Looks for the jobs whose notifications may have been missed. At the start, the first poll does that. */
  #catchUp(): void {
    this.poller.sawActivity();
    if (!this.#starting) this.claimSoon([...this.#fetcherOf.keys()]);
  }

  #mayClaim({ spec, load }: Fetcher): boolean {
    if (this.#starting || !this.#hooks.isOpen() || !this.#host.window.admits(spec)) return false;
    return !this.#pipeline.writer.blocksClaims(spec, load.concurrency);
  }

  #isFree(): boolean {
    const hasRoom = 2 * this.#pipeline.executor.running < this.#host.concurrency;
    const keepsUp = this.scheduler.all.every(
      ({ mayHaveDue, load }) => !mayHaveDue && load.running < load.concurrency,
    );
    return this.listener.listening && hasRoom && keepsUp;
  }
}
