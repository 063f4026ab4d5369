// Claiming and settling by hand, for apps that write their own loop.
import { checkHandle, type Handle } from "../db/handle.js";
import { assignLimitKeys } from "../features/limits/keys.js";
import { claimWithinLimits } from "../features/limits/limits.js";
import { checkKeys, duration, MAX_INT, wholeNumber } from "../options.js";
import type { ClaimedJob, ClaimOptions } from "../types/queue.js";
import { type ClaimedRow, type ClaimTerms, claim, extrasOf } from "./claim.js";
import { completeOne } from "./complete.js";
import { fail } from "./fail.js";
import type { Lease } from "./fence.js";
import { describeFailure, isRefusal, leaseLost, resultJson } from "./outcomes.js";
import { findExpired, recover } from "./recover.js";
import { renew } from "./renew.js";
import { reviewAll } from "./reviews.js";
import { DEFAULT_LEASE, type Spec } from "./spec.js";
import { parse } from "./validate.js";

const MAX_LIMIT = 100_000;
const MAX_CONTENDED_TRIES = 10;

export async function claimJobs(
  spec: Spec,
  db: Handle,
  options: ClaimOptions = {},
): Promise<ClaimedJob[]> {
  const { name, tables } = spec;
  const where = `claim of "${name}"`;
  checkHandle(where, db);
  checkKeys(where, options, ["limit", "lease"]);
  const limit = wholeNumber(`${where}: limit`, options.limit ?? 1, 1, MAX_LIMIT);
  const lease = duration(`${where}: lease`, options.lease ?? DEFAULT_LEASE, 1);

  const expired = await findExpired(db, tables, [name]);
  if (expired.length > 0) await recover(db, tables, expired, { [name]: spec.maxLostWorkers });

  // With no worker running, nothing else would free waiting jobs or give jobs their keys.
  await reviewAll(db, tables);
  if (spec.limits?.perKey) await assignLimitKeys(db, spec, "first");

  // A row that fails its schema is failed here, and the next job takes its place.
  const claimed: ClaimedJob[] = [];
  for (let more = true; more && claimed.length < limit; ) {
    const size = limit - claimed.length;
    const token = crypto.randomUUID();
    const rows = await claimRows(spec, db, size, {
      token,
      lease,
      holdSuspects: false,
      payloadCap: MAX_INT,
      withWait: false,
    });
    more = rows.length === size;

    for (const row of rows) {
      const { id, attempt, payload: json } = row;
      const { failures = 0, maxAttempts = null } = extrasOf(row);
      try {
        const payload = await parse({ name, part: "payload" }, spec.payload, json as string);
        const proof = { token, duration: lease, failures, maxAttempts };
        claimed.push({ id, name, payload, attempt, lease: proof });
      } catch (thrown) {
        const permanent = isRefusal(thrown);
        const failure = describeFailure(spec, { thrown, failures, maxAttempts, permanent });
        await fail(db, tables, [{ id, token, ...failure }], "wait");
      }
    }
  }
  return claimed;
}

async function claimRows(
  spec: Spec,
  db: Handle,
  size: number,
  terms: ClaimTerms,
): Promise<ClaimedRow[]> {
  if (!spec.limits) return claim(db, spec.tables, [{ name: spec.name, size, ahead: false }], terms);
  for (let tries = 1; ; tries++) {
    const { rows, contended } = await claimWithinLimits(db, spec, spec.limits, size, terms);
    if (!contended || tries === MAX_CONTENDED_TRIES) return rows;
  }
}

export async function completeJob(
  spec: Spec,
  db: Handle,
  job: ClaimedJob,
  value: unknown,
): Promise<void> {
  const result = await resultJson(spec, value);
  if (!(await completeOne(db, spec.tables, { ...leaseOf(job), result }))) throw leaseLost(job);
}

export async function failJob(
  spec: Spec,
  db: Handle,
  job: ClaimedJob,
  thrown: unknown,
): Promise<void> {
  const { failures, maxAttempts } = job.lease;
  const failure = describeFailure(spec, { thrown, failures, maxAttempts });
  check(job, await fail(db, spec.tables, [{ ...leaseOf(job), ...failure }], "wait"));
}

export async function extendJob(
  spec: Spec,
  db: Handle,
  job: ClaimedJob,
  options: Pick<ClaimOptions, "lease"> = {},
): Promise<void> {
  checkKeys("extend", options, ["lease"]);
  const lease = duration("extend: lease", options.lease ?? job.lease.duration, 1);
  check(job, await renew(db, spec.tables, [{ ...leaseOf(job), started: true }], lease, "wait"));
}

function leaseOf(job: ClaimedJob): Lease {
  return { id: job.id, token: job.lease.token };
}

function check(job: ClaimedJob, accepted: number[]): void {
  if (accepted.length === 0) throw leaseLost(job);
}
