// `limit` and `keyLimit`: concurrency and rates across all workers, for a name and for each of its keys.
//
// Nothing counts running jobs but the jobs table itself, so no crash can leak a slot. The price is
// that a claim takes two statements, and that the claims under one limit go one at a time. usage.ts
// reads what is in use and which jobs could go next, shares.ts chooses among those, and claim.ts
// takes them unless another claim has come in between. claimer.ts runs these steps.
// reservation.ts and newcomer.ts keep many workers from getting in each other's way, and group.ts
// has what several names need to share one limit.
import { sql } from "drizzle-orm";
import { countChanged } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { textArray } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { Host, Service, WorkerFeature } from "../../worker/hooks.js";
import { repeating, restFor, tidying } from "../../worker/services/repeating.js";
import { LimitedClaimer } from "./claimer.js";
import { assignLimitKeys, limitKeyOf } from "./keys.js";
import { limitsOption } from "./options.js";

const FORGET_BATCH = 1_000;
const LONGEST_REST = 60_000;

export const limits: WorkerFeature = {
  defineOptions: {
    names: ["limit", "keyLimit"],
    read: (where, options, { tables }) => ({
      limits: limitsOption(where, options, tables),
      hasLimitKeys: options.keyLimit !== undefined,
    }),
  },

  payloadColumns: (spec) =>
    spec.limits?.keyOf && ((payload) => ({ limit_key: limitKeyOf(spec, payload) })),
  insertFrom: {
    // SQL cannot call the key's function. The jobs get the empty key, which the next claim replaces.
    wrap(insertion, next) {
      const { spec, values } = insertion;
      return next(
        spec.limits?.perKey
          ? { ...insertion, values: { ...values, limit_key: sql`''` } }
          : insertion,
      );
    },
  },

  claimer: (spec) => spec.limits && new LimitedClaimer(spec, spec.limits),
  // The running jobs that count against a limit are those that have a `limit_key`.
  onClaim: (spec) => spec.limits && { set: sql`limit_key = coalesce(job.limit_key, '')` },

  services(host) {
    const names = host.specs.filter((spec) => spec.limits?.perKey).map((spec) => spec.name);
    if (names.length === 0) return [];
    const forget = (db: Handle): Promise<boolean> => forgetIdleKeys(db, host.tables, names);
    return [assigningKeys(host), tidying(host, () => host.database.pooled(forget))];
  },
};

/** The service that finds the jobs with no limit key, such as those that SQL has added, and gives each its key. */
function assigningKeys(host: Host): Service {
  return repeating(host, {
    what: "give jobs their limit keys",
    drainStage: "between",
    async step() {
      const startedAt = performance.now();
      const toClaim: string[] = [];
      for (const spec of host.specs.filter(({ limits }) => limits?.perKey)) {
        if (await host.database.pooled((db) => assignLimitKeys(db, spec, "all")))
          toClaim.push(spec.name);
      }
      host.actOn({ toClaim });
      // To find no such job, the search has to read the whole backlog. So the longer it took, the longer it rests.
      const rest = Math.min(50 * (performance.now() - startedAt), LONGEST_REST);
      return toClaim.length > 0 ? 0 : restFor(host, rest);
    },
  });
}

/** Deletes the rows of keys that have started no job for a whole period of their rate. It gives true if there may be more. */
async function forgetIdleKeys(db: Handle, tables: Tables, names: string[]): Promise<boolean> {
  const { jobLimits, now } = tables;
  const change = sql`
    delete from ${jobLimits}
    where ctid = any(array(
      select ctid from ${jobLimits}
      where name = any(${textArray(names)}::text[]) and key <> '' and expires_at < ${now}
      limit ${FORGET_BATCH}::int
      for update skip locked
    ))`;
  return (await countChanged(db, change)) === FORGET_BATCH;
}
