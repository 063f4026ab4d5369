// The claim is one statement that picks a name's due jobs, locks them and leases them to the caller. It commits at
// once, so nothing stays locked while a handler runs. From then on a job belongs to whoever knows the token of its
// lease, which core/settle/fence.ts checks. If that process dies, the lease runs out, and core/recover.ts puts the
// job back.
import { type SQL, sql } from "drizzle-orm";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce, type Input } from "../../db/sql/built-once.js";
import { andAlso, plus } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { fromFeatures, type Spec } from "../hooks.js";
import { notPaused } from "../manage/pause.js";
import type { ClaimedRow, GivenTerms, Position, Terms } from "../types.js";
import { claimedColumns, inStartOrder } from "./claimed-row.js";
import { startingPoints } from "./cursor.js";

interface Request {
  tables: Spec["tables"];
  spec: Spec;
  size: number;
  terms: Terms;
  resume: Position[] | undefined;
}

/**
 * Takes up to `size` due jobs. With SKIP LOCKED, workers that claim at the same time get different rows, and none
 * of them waits. The statement reads one priority at a time, highest first, because only then does the index scan
 * end at the first job that is not due. db/sql/planner.ts explains the odd spellings.
 */
const statement = builtOnce<Request>(({ jobs, now }, input) => {
  const spec = input.fixed("spec");
  const [size, terms] = [input.at("size"), termsOf(input.at("terms"))];
  const name = sql`(select ${spec.name}::text)`;
  const reads = fromFeatures(
    spec.tables,
    ({ readWithClaim }) => terms.worker && readWithClaim && input.decide(() => readWithClaim(spec)),
  );
  return sql`
    with claimed as materialized (
      select next.address
      from (${startingPoints(jobs, name, input.at("resume"))}) as start,
      lateral (
        select job.ctid as address
        from ${jobs} as job, ${NO_SORT}
        where job.status = 'pending'
          and job.name = ${name}
          and job.priority = start.priority
          and (job.run_at, job.id) >= (start.run_at, start.id)
          and job.run_at <= ${now}
          and ${mayRunHere(terms)}
        order by job.run_at, job.id
        limit ${size}::int
        for no key update skip locked
      ) as next
      where ${notPaused(spec.tables, name)}
      limit ${size}::int
    )
    ${startAttempts(spec, terms, BY_ADDRESS)} ${andAlso(reads)}`;
});

export async function claim(
  db: Handle,
  spec: Spec,
  size: number,
  terms: Terms,
  resume?: Position[],
): Promise<ClaimedRow[]> {
  return inStartOrder(
    await execute(db, statement({ tables: spec.tables, spec, size, terms, resume })),
  );
}

/** Turns the terms into parameters. Which optional terms are present decides the text of the statement. */
export function termsOf(terms: Input<Terms>): GivenTerms {
  const worker = terms.map(({ worker }) => worker as NonNullable<Terms["worker"]>);
  const ifGiven = (key: "payloadCap" | "avoidLosses"): Input<number> | undefined =>
    worker.decide((given) => Boolean(given[key])) ? (worker.at(key) as Input<number>) : undefined;
  return {
    token: terms.at("token"),
    lease: terms.at("lease"),
    worker: worker.decide(Boolean)
      ? {
          prefetch: worker.at("prefetch"),
          payloadCap: ifGiven("payloadCap"),
          avoidLosses: ifGiven("avoidLosses"),
        }
      : undefined,
  };
}

/** Finds the locked rows again by `ctid`. A row that has changed since the statement began stays pending. */
export const BY_ADDRESS: SQL = sql`job.ctid = any(array(select address from claimed))`;

/** The second half of every claim: leases the jobs that the CTE `claimed` has locked. */
export function startAttempts(spec: Spec, terms: GivenTerms, which: SQL, alsoSet: SQL[] = []): SQL {
  const { jobs, now } = spec.tables;
  const ofFeatures = fromFeatures(spec.tables, (feature) => feature.onClaim?.(spec)?.set);
  return sql`
    update ${jobs} as job
    set status = 'processing',
        attempt = job.attempt + 1,
        lease_token = ${terms.token}::uuid,
        locked_at = ${now},
        locked_until = (select ${plus(now, terms.lease)}),
        claimed_ahead = ${startIsUnconfirmed(terms)}
        ${andAlso([...ofFeatures, ...alsoSet])}
    where ${which}
    returning ${claimedColumns(spec, terms)}`;
}

/** False of a suspected poison job that this worker must not run now: see worker/claiming/suspects.ts. */
export function mayRunHere({ worker }: GivenTerms): SQL {
  return worker?.avoidLosses ? sql`job.lost_workers < ${worker.avoidLosses}::int` : sql`true`;
}

// `claimed_ahead` tells a recovery that the job may never have started. That holds for a prefetched job. A job
// that has lost a worker before gets the flag too, until the worker reports its start, so that a crash before then
// cannot fail the job for good.
function startIsUnconfirmed({ worker }: GivenTerms): SQL {
  return worker ? sql`${worker.prefetch}::boolean or job.lost_workers > 0` : sql`false`;
}
