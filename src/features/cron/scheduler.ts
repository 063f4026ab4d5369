import type { Handle } from "../../db/handle.js";
import { describe } from "../../options.js";
import type { Context } from "../../worker/context.js";
import { Loop } from "../../worker/loop.js";
import { fire } from "./fire.js";
import { type CheckedSchedule, checkSchedule, declare } from "./schedules.js";
import { DECLARE_EVERY } from "./store.js";
import { type DueSchedule, findDueSchedules } from "./ticks.js";

/** Schedules that no notification told of are found within this many polls. */
const POLLS = 5;
/** The pause when a due schedule's row is locked. */
const LOCKED_PAUSE = 250;

/** Enqueues the ticks of the schedules of this worker's names. Every worker does; one wins each tick. */
export class Scheduler {
  readonly #context: Context;
  readonly #onFired: (name: string) => void;
  readonly #loop: Loop;
  #declared: CheckedSchedule[] = [];
  #declaredAt = Number.NEGATIVE_INFINITY;
  /** The rows that the last round found due. If they all come up again, they are locked. */
  #lastDue = "";

  constructor(context: Context, onFired: (name: string) => void) {
    this.#context = context;
    this.#onFired = onFired;
    const onError = (error: unknown): void => context.reporter.error("run its schedules", error);
    this.#loop = new Loop(async () => (await this.round()).wait, onError);
  }

  /** Checks the schedules in the code. It runs no SQL. */
  async check(db: Handle): Promise<void> {
    const checks = this.#context.lanes.flatMap(({ spec }) =>
      spec.schedules.map((one) => checkSchedule(spec, db, one)),
    );
    this.#declared = await Promise.all(checks);
  }

  wake(): void {
    this.#loop.wake();
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  /** Tells the database, if it is time to, that the schedules in the code are still wanted. */
  async declare(): Promise<void> {
    const { database, tables } = this.#context;
    const now = performance.now();
    if (this.#declared.length === 0 || now - this.#declaredAt < DECLARE_EVERY) return;
    await database.pooled((db) => declare(db, tables, this.#declared));
    this.#declaredAt = now;
  }

  /** Fires one batch, and says how many milliseconds to wait before the next. */
  async round(): Promise<{ wait: number; more: boolean }> {
    const { database, tables, lanes, pollInterval } = this.#context;
    await this.declare();
    const names = lanes.map(({ spec }) => ({
      name: spec.name,
      declared: spec.schedules.map(({ key }) => key),
    }));
    const { now, due, upcoming } = await database.pooled((db) =>
      findDueSchedules(db, tables, names),
    );

    for (const { spec } of lanes) {
      const own = due.filter((schedule) => schedule.name === spec.name);
      if (own.length === 0) continue;
      await database.pooled((db) => fire(db, spec, own, now, this.#onBroken));
      this.#onFired(spec.name);
    }

    const versions = due.map(({ key, version }) => key + version).join();
    const stuck = versions === this.#lastDue;
    this.#lastDue = versions;
    if (due.length > 0) return { wait: stuck ? LOCKED_PAUSE : 0, more: !stuck };
    const poll = Math.min(
      POLLS * pollInterval,
      this.#declared.length > 0 ? DECLARE_EVERY : Number.POSITIVE_INFINITY,
    );
    return { wait: upcoming === null ? poll : Math.min(poll, upcoming - now), more: false };
  }

  readonly #onBroken = ({ name, key }: DueSchedule, error: unknown): void => {
    const { reporter } = this.#context;
    reporter.log(
      "error",
      `The schedule ${describe(key)} of "${name}" made no job`,
      { name, key },
      { error },
    );
    reporter.emit("error", { error });
  };
}
