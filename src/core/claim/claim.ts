// The claim: one statement that picks a name's due jobs, locks them and leases them to the caller.
// It commits at once, so nothing stays locked while a handler runs. From then on the job belongs
// to whoever knows the lease's token, which fence.ts checks.
import { type SQL, sql } from "drizzle-orm";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce, type Input } from "../../db/sql/built-once.js";
import { andAlso, plus } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { notPaused } from "../manage/pause.js";
import { fromFeatures, type Spec } from "../seams.js";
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
 * Takes up to `size` due jobs. SKIP LOCKED gives workers that claim at once different rows, and
 * has none of them wait. It reads one priority at a time, highest first, because only then does
 * the index scan end at the first job that is not due. db/sql/planner.ts explains the other spellings.
 */
const statement = builtOnce<Request>(({ jobs, now }, input) => {
  const spec = input.fixed("spec");
  const [size, terms] = [input.at("size"), termsOf(input.at("terms"))];
  const name = sql`(select ${spec.name}::text)`;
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
    ${startAttempts(spec, terms, BY_ADDRESS)}`;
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

/** Which of the terms a worker gives decides the statement's text, and their values are its parameters. */
export function termsOf(terms: Input<Terms>): GivenTerms {
  const worker = terms.map(({ worker }) => worker as NonNullable<Terms["worker"]>);
  const ifGiven = (key: "payloadCap" | "avoidLosses"): Input<number> | undefined =>
    worker.decide((given) => Boolean(given[key])) ? (worker.at(key) as Input<number>) : undefined;
  return {
    token: terms.at("token"),
    lease: terms.at("lease"),
    worker: worker.decide(Boolean)
      ? {
          ahead: worker.at("ahead"),
          payloadCap: ifGiven("payloadCap"),
          avoidLosses: ifGiven("avoidLosses"),
        }
      : undefined,
  };
}

/** Finds the locked rows again. One that has changed since the statement began is left pending. */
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

/** False of a job that the worker could not run beside what it has: see worker/claiming/suspects.ts. */
export function mayRunHere({ worker }: GivenTerms): SQL {
  return worker?.avoidLosses ? sql`job.lost_workers < ${worker.avoidLosses}::int` : sql`true`;
}

// A job with a loss counts as claimed ahead until the worker reports its start, so that a crash
// before then cannot fail it.
function startIsUnconfirmed({ worker }: GivenTerms): SQL {
  return worker ? sql`${worker.ahead}::boolean or job.lost_workers > 0` : sql`false`;
}
