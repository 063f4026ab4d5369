// Checks that a worker can break a deadlock between a job's transaction and the app's. The worker
// does that by cancelling its own statement before Postgres picks a victim: see
// db/transactions/deadlock-watch.ts. A worker that cannot still runs jobs, so these are only
// warnings.

import { DEADLOCK_NOTICED_WITHIN } from "../db/transactions/deadlock-watch.js";
import type { Setup } from "./catalog.js";
import { listed, type Problem } from "./problem.js";

const RISK = "so Postgres may end a deadlock with a job by failing the app's transaction";

/** The reasons why this session could not cancel its own statement in time. */
export function cannotBreakDeadlocks({ role, session }: Setup): Problem[] {
  const { loginRole, user, lacks, deadlockTimeout } = session;
  const problems: Problem[] = [];
  if (lacks.length > 0) {
    const grantOf = (name: string): string =>
      `grant ${name.endsWith(")") ? "execute on function" : "select on"} ${name} to ${role};`;
    problems.push({
      summary: `The worker cannot break deadlocks: ${role} may not use ${listed(lacks)}, ${RISK}.`,
      advice: "Every role has that right by default. Have a superuser grant it again.",
      fix: lacks.map(grantOf).join(" "),
    });
  }
  if (loginRole !== null && loginRole !== user) {
    problems.push({
      summary: `The worker cannot break deadlocks: it logs in as ${loginRole} and then becomes ${user}, which may not cancel its statements, ${RISK}.`,
      advice: "Use SET ROLE in place of SET SESSION AUTHORIZATION.",
    });
  }
  if (deadlockTimeout <= DEADLOCK_NOTICED_WITHIN) {
    problems.push({
      summary: `The worker cannot break deadlocks in time: deadlock_timeout is ${deadlockTimeout}ms, ${RISK}.`,
      advice: `A worker needs up to ${DEADLOCK_NOTICED_WITHIN}ms to notice a deadlock. Set deadlock_timeout back to its default of 1s.`,
    });
  }
  return problems;
}
