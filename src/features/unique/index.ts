// `uniqueKey`, with `debounce` and `throttle`. A partial unique index lets one job hold each key of
// a name, so the rule holds against any race, and for rows that plain SQL inserts too.

import { type SQL, sql } from "drizzle-orm";
import { checkApart, checkNeeds } from "../../core/enqueue/combinations.js";
import { keyOption } from "../../core/enqueue/keys.js";
import { storeOption } from "../../core/enqueue/options.js";
import type { Feature } from "../../core/hooks.js";
import { among } from "../../db/sql/planner.js";
import { duration } from "../../options.js";
import { HOLDS_UNIQUE_KEY } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import { insertUnique, insertUniqueFrom } from "./insert.js";

export const unique: Feature = {
  enqueueOptions: {
    names: ["uniqueKey", "debounce", "maxWait", "throttle"],
    read(where, options, row) {
      const { uniqueKey, debounce, maxWait, throttle } = options;
      checkNeeds(where, options, "maxWait", "debounce");
      checkNeeds(where, options, "debounce", "uniqueKey");
      checkNeeds(where, options, "throttle", "uniqueKey");
      checkApart(where, options, "debounce", ["delay", "runAt", "throttle", "dependsOn"]);

      if (uniqueKey !== undefined) row.unique_key = keyOption(`${where}: uniqueKey`, uniqueKey);
      if (throttle !== undefined)
        row["+throttled_until"] = duration(`${where}: throttle`, throttle, 1);
      if (debounce === undefined) return;
      row["+run_at"] = duration(`${where}: debounce`, debounce);
      row.debounced = true;
      if (maxWait === undefined) return;
      storeOption(row, {
        maxWait: duration(`${where}: maxWait`, maxWait, row["+run_at"] as number),
      });
    },
  },
  insert: insertUnique,
  insertFrom: { field: "uniqueKey", wrap: insertUniqueFrom },

  // A debounced job gives up its key as it starts, so that a call from then on makes a new job.
  onClaim: () => ({ set: sql`unique_key = case when not job.debounced then job.unique_key end` }),

  // If a retry matches several jobs with the same key, only the newest is retried.
  onRetry: (tables) => ({
    where: sql`(${NEEDS_NO_KEY} or ${isKeyFree(tables)} and ${among(
      sql`job.id`,
      sql`select max(id) from ${tables.jobs} where id = any(array(select id from matched))
        group by name, unique_key`,
    )})`,
  }),

  keeps: ({ now }) => sql`job.unique_key is not null and job.throttled_until > ${now}`,
};

// True of a job that has no key, or has a throttled key, which it holds whether or not it has finished.
const NEEDS_NO_KEY: SQL = sql`(job.unique_key is null or job.throttled_until is not null)`;

function isKeyFree({ jobs }: Tables): SQL {
  return sql`(
    select true from ${jobs}
    where ${HOLDS_UNIQUE_KEY} and name = job.name and unique_key = job.unique_key
  ) is null`;
}

/** False of a finished job, named `job`, whose `uniqueKey` another job has taken since. */
export function mayTakeKeyBack(tables: Tables): SQL {
  return sql`(${NEEDS_NO_KEY} or ${isKeyFree(tables)})`;
}
