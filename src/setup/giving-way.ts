import { DEADLOCK_NOTICED_WITHIN } from "../db/transactions/deadlock-watch.js";
import type { Setup } from "./catalog.js";
import { listed, type Problem } from "./problem.js";

const RISK = "so in a deadlock with a job's transaction, Postgres may fail the app's";

/** What keeps a worker from ending a deadlock itself, as db/transactions/deadlock-watch.ts does. It can run jobs all the same. */
export function cannotGiveWay({ role, session }: Setup): Problem[] {
  const { loginRole, user, lacks, deadlockTimeout } = session;
  const problems: Problem[] = [];
  if (lacks.length > 0) {
    const grantOf = (name: string): string =>
      `grant ${name.endsWith(")") ? "execute on function" : "select on"} ${name} to ${role};`;
    problems.push({
      summary: `The worker cannot give way: ${role} may not use ${listed(lacks)}, ${RISK}.`,
      advice: "Every role may by default. Have a superuser give that back.",
      fix: lacks.map(grantOf).join(" "),
    });
  }
  if (loginRole !== null && loginRole !== user) {
    problems.push({
      summary: `The worker cannot give way: it logs in as ${loginRole} and then becomes ${user}, which may not cancel its statements, ${RISK}.`,
      advice: "Use SET ROLE in place of SET SESSION AUTHORIZATION.",
    });
  }
  if (deadlockTimeout <= DEADLOCK_NOTICED_WITHIN) {
    problems.push({
      summary: `The worker cannot give way in time: deadlock_timeout is ${deadlockTimeout}ms, ${RISK}.`,
      advice: `A worker needs up to ${DEADLOCK_NOTICED_WITHIN}ms to notice a deadlock. Set deadlock_timeout back to its default of 1s.`,
    });
  }
  return problems;
}
