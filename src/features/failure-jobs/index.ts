// `onFailed` and `onCancelled`: the statement that fails a job for good, or cancels it, also enqueues a job
// of another name, so that no crash can come between the two. follow-ups.ts has that insert.
//
// A job fails in a process that has its definition, but any process may cancel it. So each enqueue stores
// `onCancelled` in the job's row too, and on-cancelled.ts falls back on that.
import { sql } from "drizzle-orm";
import { storeOption } from "../../core/enqueue/options.js";
import type { Feature } from "../../core/hooks.js";
import { jsonb } from "../../db/sql/params.js";
import { followUpOption, followUpsByName, insertFollowUps } from "./follow-ups.js";
import { afterCancel } from "./on-cancelled.js";

export const failureJobs: Feature = {
  defineOptions: {
    names: ["onFailed", "onCancelled"],
    read: (where, { onFailed, onCancelled }, spec) => ({
      onFailed: followUpOption(`${where}: onFailed`, spec, onFailed),
      onCancelled: followUpOption(`${where}: onCancelled`, spec, onCancelled),
    }),
  },

  insert(insertion, next) {
    const { onCancelled } = insertion.spec;
    if (onCancelled) for (const { row } of insertion.jobs) storeOption(row, { onCancelled });
    return next(insertion);
  },
  insertFrom: {
    wrap(insertion, next) {
      const { spec, values } = insertion;
      const { onCancelled } = spec;
      if (!onCancelled) return next(insertion);
      const options = sql`coalesce(${values.dj_options ?? sql`null`}, '{}'::jsonb) || ${jsonb({ onCancelled })}`;
      return next({ ...insertion, values: { ...values, dj_options: options } });
    },
  },

  afterFailure(db, tables, ids, onLock) {
    const byName = followUpsByName(tables, "onFailed");
    if (!byName) return undefined;
    const ended = sql`select * from ${tables.jobs} where id = any(array(${ids}))`;
    return insertFollowUps(db, tables, { ended, followUp: sql`${byName} -> job.name` }, onLock);
  },
  afterCancel,
};
