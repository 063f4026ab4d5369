// The clock of a queue under test. Every statement takes the time from `tables.now`, so moving the
// clock means adding an offset to that SQL. The database's own clock and Node's timers do not move.

import { sql } from "drizzle-orm";
import { type Registry, specOf } from "../core/define/registry.js";
import { notifyEach } from "../core/notify.js";
import { execute, executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { readClock } from "../db/sql/clock.js";
import { jsonb, millis, plus, textArray } from "../db/sql/params.js";
import { CHECK_SCHEDULES } from "../features/cron/store.js";
import { GROUPS } from "../features/limits/limit-rows.js";
import { type Duration, duration, invalid } from "../options.js";
import { REAL_CLOCK, type Tables } from "../schema/tables.js";
import type { Worker } from "../types/worker.js";

/** Shifts the clock that a queue's statements read. Between jumps it runs at its usual pace. */
export class Clock {
  readonly #db: Handle;
  readonly #registry: Registry;
  readonly #tables: Tables;
  #shift = 0;

  constructor(db: Handle, registry: Registry) {
    this.#db = db;
    this.#registry = registry;
    this.#tables = registry.settings.tables;
    this.restore();
  }

  now(): Promise<number> {
    return readClock(this.#db, this.#tables);
  }

  restore(): void {
    this.#shift = 0;
    Object.assign(this.#tables, REAL_CLOCK);
  }

  /** Moves the clock forward. Given a worker, it drains at each due time on the way. */
  async advance(time: Duration | Date, worker?: Pick<Worker, "drain">): Promise<void> {
    let since = await this.now();
    let left = time instanceof Date ? until(time, since) : duration("advance: the time", time);
    const end = since + left;

    // Only the jumps use up `left`, and the real time that a drain takes does not. So three waits
    // of ten minutes fit in an advance of thirty, however slow the machine.
    while (worker) {
      await worker.drain();
      const [now, next] = await this.#nextEvent(since);
      if (next === null || next - now > left || (next <= now && next > end)) break;
      const jump = Math.max(next - now, 0);
      this.#jump(jump);
      left -= jump;
      since = now + jump;
    }
    this.#jump(time instanceof Date ? Math.max(end - (await this.now()), 0) : left);
    await (worker ? worker.drain() : this.#notifyEach());
  }

  #jump(ms: number): void {
    this.#shift += ms;
    this.#tables.now = sql`(${plus(REAL_CLOCK.now, this.#shift)})`;
    this.#tables.begun = sql`(${plus(REAL_CLOCK.begun, this.#shift)})`;
  }

  /**
   * Reads the time now, and the first time after `since` at which a job or a schedule falls due, a
   * rate limit has room again, or a pause ends.
   */
  #nextEvent(since: number): Promise<[now: number, next: number | null]> {
    const { jobs, jobSchedules, jobLimits, now } = this.#tables;
    const rates = [...this.#registry.definitions.values()].map((definition) => {
      const { name, limits } = specOf("advance", definition);
      return { name, shared: limits?.group, whole: limits?.whole.per, keyed: limits?.perKey?.per };
    });
    return executeJson(
      this.#db,
      sql`
        with event(at) as (
          select ${millis(sql`run_at`)} from ${jobs}
          where status = 'pending' and isfinite(run_at)
          union all
          select ${millis(sql`next_tick_at`)} from ${jobSchedules}
          union all
          select until::float8 from ${jobLimits}, jsonb_each(pauses) as pause(key, until)
          union all
          select (start ->> 0)::float8 + case when key = '' or used.name <> rate.name then rate.whole else rate.keyed end
          from ${jobLimits} as used
          join jsonb_to_recordset(${jsonb(rates)}) as rate(name text, shared text, whole float8, keyed float8)
            on used.name = rate.name or (used.name, key) = (${GROUPS}::text, rate.shared),
          jsonb_array_elements(starts) as start
          where rate.name in (select name from ${jobs} where status = 'pending' and run_at <= ${now})
        )
        select json_build_array(${millis(now)}, min(at) + 1)::text as json
        from event where at > ${since}::float8`,
    );
  }

  /** Tells running workers to look for jobs and schedules that the jump has made due. */
  async #notifyEach(): Promise<void> {
    const news = textArray([...this.#registry.definitions.keys(), CHECK_SCHEDULES]);
    const rows = sql`unnest(${news}) as news(name)`;
    await execute(this.#db, sql`select ${notifyEach(this.#tables, rows)}`);
  }
}

function until(date: Date, now: number): number {
  if (date.getTime() >= now) return date.getTime() - now;
  throw invalid("advance: the date", `after the queue's ${new Date(now).toISOString()}`, date);
}
