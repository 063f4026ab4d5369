import type { Spec } from "../core/spec.js";
import { forgetUndeclared } from "../features/cron/store.js";
import { markStranded } from "../features/fifo/stranded.js";
import { assignLimitKeys } from "../features/limits/keys.js";
import { forgetIdleKeys } from "../features/limits/unkeyed.js";
import { PRUNE_BATCH, prune, type RetentionRule } from "../features/retention/prune.js";
import type { Context } from "./context.js";
import { Loop } from "./loop.js";

const INTERVAL = 60_000;
/** A worker that has just started has jobs to get to first. */
const FIRST_TIDY = 1_000;
const PRUNE_PAUSE = 20;

export interface UpkeepHooks {
  /** Jobs of this name have become claimable. */
  onDue(name: string): void;
  onMarked(): void;
}

/** The chores that no job waits on in the usual course of things. Every worker does them. */
export class Upkeep {
  readonly #context: Context;
  readonly #hooks: UpkeepHooks;
  readonly #rules: RetentionRule[];
  readonly #keyed: Spec[];
  readonly #loops: Loop[] = [];

  constructor(context: Context, hooks: UpkeepHooks) {
    this.#context = context;
    this.#hooks = hooks;
    this.#rules = context.lanes.flatMap((lane) => lane.spec.retention);
    this.#keyed = context.lanes.map((lane) => lane.spec).filter((spec) => spec.limits?.perKey);
  }

  start(): void {
    const { pollInterval } = this.#context;
    const rest = (ms: number): number => Math.max(ms, 2 * pollInterval);

    this.#repeat(
      "tidy up",
      async () => {
        await this.tidy();
        return rest(INTERVAL);
      },
      Math.min(FIRST_TIDY, pollInterval),
    );
    if (this.#rules.length > 0) {
      const shortest = Math.min(INTERVAL, ...this.#rules.map((rule) => rule.keep));
      this.#repeat("delete old jobs", async () =>
        (await this.pruneBatch()) ? PRUNE_PAUSE : rest(shortest),
      );
    }
    if (this.#keyed.length > 0) {
      // Finding none means reading the whole backlog, so a long look earns a longer rest.
      this.#repeat("give jobs their limit keys", async () => {
        const startedAt = performance.now();
        if (await this.assignKeys()) return 0;
        return rest(Math.min(50 * (performance.now() - startedAt), INTERVAL));
      });
    }
  }

  async stop(): Promise<void> {
    await Promise.all(this.#loops.map((loop) => loop.stop()));
  }

  async tidy(): Promise<void> {
    const { database, tables } = this.#context;
    await database.pooled(async (db) => {
      if ((await markStranded(db, tables)) > 0) this.#hooks.onMarked();
      await forgetUndeclared(db, tables);
      for (const { name } of this.#keyed) await forgetIdleKeys(db, tables, name);
    });
  }

  /** Gives true if there may be more. */
  async assignKeys(): Promise<boolean> {
    let more = false;
    for (const spec of this.#keyed) {
      if ((await this.#context.database.pooled((db) => assignLimitKeys(db, spec, "all"))) === 0)
        continue;
      this.#hooks.onDue(spec.name);
      more = true;
    }
    return more;
  }

  /** Gives true if there may be more. */
  async pruneBatch(): Promise<boolean> {
    if (this.#rules.length === 0) return false;
    const { database, tables } = this.#context;
    return (await database.pooled((db) => prune(db, tables, this.#rules))) === PRUNE_BATCH;
  }

  #repeat(task: string, step: () => Promise<number>, delay = 0): void {
    const loop = new Loop(step, (error) => this.#context.reporter.error(task, error), INTERVAL);
    this.#loops.push(loop);
    loop.wake(delay);
  }
}
