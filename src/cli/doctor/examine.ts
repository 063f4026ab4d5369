// The list of `doctor`'s checks, and the loop that runs them.

import { allTables, readSetup } from "../../setup/catalog.js";
import { seesEveryRow } from "../../setup/row-security.js";
import { bloat } from "./bloat.js";
import type { Check, CheckContext, Finding } from "./check.js";
import { database } from "./database.js";
import { migrations } from "./migrations.js";
import { notifications } from "./notifications.js";
import { sequences } from "./sequences.js";
import { deadlocks, grants, indexes, rowSecurity } from "./start-checks.js";
import { tables } from "./tables.js";
import { transactions } from "./transactions.js";
import { workers } from "./workers.js";

export type NamedFinding = Finding & { check: string };

/** What a check may need, with the message for when the check is skipped for lack of it. */
const NEEDS = {
  tables: "This needs the tables.",
  select: "This needs a role that may read the tables.",
  rows: "This needs a role that sees every row.",
};
type Need = keyof typeof NEEDS;

const CHECKS: [name: string, check: Check, ...needs: Need[]][] = [
  ["database", database],
  ["migrations", migrations, "select"],
  ["grants", grants, "tables"],
  ["giving-way", deadlocks],
  ["row-security", rowSecurity, "tables"],
  ["indexes", indexes, "tables"],
  ["tables", tables, "tables"],
  ["sequences", sequences, "tables", "select", "rows"],
  ["workers", workers, "tables", "select", "rows"],
  ["transactions", transactions],
  ["bloat", bloat, "tables"],
  ["notifications", notifications],
];

/**
 * Runs every check, and yields the findings as they come. A check that throws does not stop the
 * others.
 */
export async function* examine(given: Omit<CheckContext, "setup">): AsyncGenerator<NamedFinding> {
  const setup = await readSetup(given.db, given.tables);
  // The checks are meant to run under a worker's role, so they read only the tables that a worker
  // reads.
  const used = setup.tables.filter((table) => table.needs.length > 0);
  const has: Record<Need, boolean> = {
    tables: setup.tables.length === allTables(given.tables).length,
    select: used.every((table) => table.mayUseSchema && table.granted.includes("select")),
    rows: used.every(seesEveryRow),
  };

  for (const [name, check, ...needs] of CHECKS) {
    const lacking = needs.find((need) => !has[need]);
    const findings: Finding[] = lacking
      ? [{ level: "skipped", summary: NEEDS[lacking] }]
      : await check({ ...given, setup }).catch(couldNotRun);
    // A missing column would make the later checks fail too, and their errors would bury the real
    // cause.
    if (check === migrations && findings[0]?.level === "problem") has.tables = false;
    for (const finding of findings) yield { check: name, ...finding };
  }
}

function couldNotRun(error: Error): Finding[] {
  return [{ level: "problem", summary: `The check could not run. ${error.message}` }];
}
