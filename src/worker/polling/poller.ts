import type { MarkRange } from "../../core/types.js";
import { READ_ONLY } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import type { ClaimScheduler } from "../claiming/claim-scheduler.js";
import type { Fetcher } from "../claiming/fetcher.js";
import type { Host } from "../hooks.js";
import { Loop } from "../loop.js";
import { type Poll, type PolledName, poll } from "./poll.js";
import { FIRST_FOLLOW_UP, headIsCostly, nextPollAt } from "./poll-timing.js";

/** A job is due from the start of its transaction, so it can appear this far in the past. */
const COMMIT_SLACK = 250;

export interface PollerHooks {
  onMarks(ranges: MarkRange[]): void;
  /** How much later than its due time to look for a job, because another worker will be there. */
  standbyDelay(): number;
}

/**
 * Finds out which names have due jobs, and when the next job falls due. Notifications only make a worker
 * quicker: it is the polls that find every job. A poll is one statement for all names, and one that
 * fails is reported and retried.
 */
export class Poller {
  /** When the last poll ended. `failure` says why it failed, if it did. */
  triedAt = performance.now();
  failure: { error: unknown } | undefined;

  readonly #host: Host;
  readonly #scheduler: ClaimScheduler;
  readonly #hooks: PollerHooks;
  readonly #loop: Loop;
  readonly #firstHeads = new Map<Fetcher, PolledName["heads"][number] | undefined>();
  #polledAt = Number.NEGATIVE_INFINITY;
  #activeAt = performance.now();
  #expectedAt = Number.POSITIVE_INFINITY;
  #took = 0;

  constructor(host: Host, scheduler: ClaimScheduler, hooks: PollerHooks) {
    this.#host = host;
    this.#scheduler = scheduler;
    this.#hooks = hooks;
    this.#loop = new Loop(() => this.#step(), host.reporter.errorsOf("look for jobs"));
  }

  /** A job has been heard of or claimed, so others may be about to commit. */
  sawActivity(): void {
    this.#activeAt = performance.now();
    this.#loop.wake(FIRST_FOLLOW_UP);
  }

  /** Makes the worker poll within `ms`. */
  expect(ms: number): void {
    this.#expectedAt = Math.min(this.#expectedAt, performance.now() + ms);
    this.#loop.wake(Math.min(ms, this.#host.pollInterval));
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async pollNow(): Promise<void> {
    const { database, tables, specs } = this.#host;
    const names = specs.map((spec) => spec.name);
    const startedAt = performance.now();
    if (this.#expectedAt <= startedAt) this.#expectedAt = Number.POSITIVE_INFINITY;
    try {
      const look = database.prepared(async (db) => writable(await poll(db, tables, names)));
      const found = await database.pooled(look);
      this.failure = undefined;
      if (startedAt < this.#polledAt) return; // a later poll has overtaken it
      this.#polledAt = startedAt;
      this.#apply(found);
    } catch (error) {
      this.failure = { error };
      this.#expectedAt = startedAt;
      throw error;
    } finally {
      this.triedAt = performance.now();
    }
  }

  async #step(): Promise<number> {
    if (this.#untilNext() <= 0) await this.pollNow();
    return this.#untilNext();
  }

  #untilNext(): number {
    const at = nextPollAt({
      interval: this.#host.pollInterval,
      polledAt: this.#polledAt,
      took: this.#took,
      activeAt: this.#activeAt,
      expectedAt: this.#expectedAt,
      backlog: this.#scheduler.all.some(({ mayHaveDue, load }) => mayHaveDue || load.allowance > 0),
    });
    return at - performance.now();
  }

  #apply({ now, took, names, marks }: Poll): void {
    this.#took = took;
    const costly = headIsCostly(took, this.#host.specs.length);
    const clockOffset = now * 1_000 - performance.now();
    const recent = (): number => (clockOffset + performance.now() - COMMIT_SLACK) / 1_000;
    const byName = new Map(names.map((entry) => [entry.name, entry]));

    for (const fetcher of this.#scheduler.all) {
      const { heads = [], unreadyAt = null } = byName.get(fetcher.spec.name) ?? {};
      fetcher.claimer.resumeAt(costly ? { positions: heads, recent, took } : undefined);
      fetcher.lastPollMs = took;
      fetcher.unready ||= unreadyAt !== null && unreadyAt <= now;
      const times = [...heads.map(({ at }) => at), unreadyAt ?? Number.POSITIVE_INFINITY];
      fetcher.mayHaveDue ||= times.some((time) => time <= now);
      const next = Math.min(...times.filter((time) => time > now));
      this.expect((next - now) * 1_000 + this.#hooks.standbyDelay());

      // A job is contested if it is still first, and its lock has passed from one transaction to another
      // since the last poll.
      const first = heads.find(({ at }) => at <= now);
      const before = this.#firstHeads.get(fetcher);
      if (fetcher.contested !== first?.id) fetcher.contested = undefined;
      if (first && first.id === before?.id && first.locker !== before.locker) {
        fetcher.contested = first.id;
      }
      this.#firstHeads.set(fetcher, first);
    }
    this.#hooks.onMarks(marks);
    this.#scheduler.wake();
  }
}

// A read-only server counts as an error, so that the pool drops this connection. After a failover, a new
// one may reach the primary.
function writable(found: Poll): Poll {
  if (!found.readOnly) return found;
  const message = "The database is read-only, as a standby is, so no job can be claimed.";
  const cause = Object.assign(new Error(message), { code: READ_ONLY });
  throw new JobsError("DATABASE_ERROR", message, { cause });
}
