import { createHash } from "node:crypto";
import { sql } from "drizzle-orm";
import { notifyEach } from "../../core/notify.js";
import { execute } from "../../db/execute.js";
import type { Host } from "../hooks.js";
import { Loop } from "../loop.js";

/** How long an announcement holds, in milliseconds. */
const TERM = 10_000;
/** A worker that is busy for fewer milliseconds than this stays on duty. */
const BUSY_GRACE = 25;
/** A worker that is off duty volunteers at most this often, in milliseconds. */
const MIN_GAP = 1_000;
/** How many milliseconds a worker that is off duty waits before it looks for a job that it has heard of. */
export const STANDBY_DELAY = 1_000;

export interface DutyHooks {
  /** True if the worker hears notifications, and could take a job of any of its names at once. */
  isFree(): boolean;
  /** The worker that was on duty has resigned. */
  onVacant(): void;
}

/**
 * Lets one worker answer the notifications for all the workers that handle the same names.
 *
 * Otherwise sixteen idle workers all claim for each new job, and fifteen get nothing. In the benchmark's
 * `latency` row, that makes a job wait over twice as long. So a worker that has got a job and has room
 * to spare announces that it is on duty, and resigns when it gets busy or stops. Everyone hears the
 * announcements in the same order, so the last one wins. The others still poll, so a worker that dies on
 * duty delays jobs by a second at most.
 */
export class Duty {
  readonly #host: Host;
  readonly #hooks: DutyHooks;
  readonly #loop: Loop;
  readonly #topic: string;
  readonly #id = crypto.randomUUID();
  #onDuty = { id: "", until: 0 };
  #announcedAt = Number.NEGATIVE_INFINITY;
  #gotJobs = false;

  constructor(host: Host, hooks: DutyHooks) {
    this.#host = host;
    this.#hooks = hooks;
    const names = host.specs.map((spec) => spec.name).sort();
    this.#topic = ` duty ${createHash("sha256").update(names.join("\n")).digest("base64")} `;
    // A failure only leaves the others to answer for themselves, or to wait for a poll.
    this.#loop = new Loop(
      () => this.#step(),
      () => {},
    );
  }

  get isElsewhere(): boolean {
    return this.#onDuty.id !== this.#id && performance.now() < this.#onDuty.until;
  }

  get #mine(): boolean {
    return this.#onDuty.id === this.#id && performance.now() < this.#onDuty.until;
  }

  notified(topic: string): void {
    if (!topic.startsWith(this.#topic)) return;
    const [change, id = ""] = topic.slice(this.#topic.length).split(" ");
    if (change === "on") {
      this.#onDuty = { id, until: performance.now() + TERM };
    } else if (id === this.#onDuty.id) {
      this.#onDuty = { id: "", until: 0 };
      if (id !== this.#id) this.#hooks.onVacant();
    }
  }

  /**
   * Soon checks whether to take up or resign the duty, because the worker has heard of jobs or has got
   * some.
   */
  reconsider(gotJobs: boolean): void {
    this.#gotJobs ||= gotJobs;
    this.#loop.wake(BUSY_GRACE);
  }

  async stop(): Promise<void> {
    await this.#loop.stop();
    if (this.#mine) await this.#announce("off").catch(() => {});
  }

  async #step(): Promise<undefined> {
    const gotJobs = this.#gotJobs;
    this.#gotJobs = false;
    const gap = this.#mine ? TERM / 2 : MIN_GAP;
    if (!this.#hooks.isFree()) {
      if (this.#mine) await this.#announce("off");
    } else if (gotJobs && performance.now() - this.#announcedAt > gap) {
      await this.#announce("on");
    }
    return undefined;
  }

  async #announce(change: "on" | "off"): Promise<void> {
    const { database, tables } = this.#host;
    if (!tables.notify) return;
    const topic = `${this.#topic}${change} ${this.#id}`;
    this.#announcedAt = performance.now();
    this.notified(topic);
    const notify = notifyEach(tables, sql`(select ${topic}::text as name) as news`);
    await database.withoutWaiting((db) => execute(db, sql`select ${notify}`));
  }
}
