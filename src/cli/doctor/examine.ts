import { allTables, readSetup } from "../../setup/catalog.js";
import { seesEveryRow } from "../../setup/row-security.js";
import { bloat } from "./bloat.js";
import type { Check, Finding, Patient } from "./check.js";
import { database } from "./database.js";
import { migrations } from "./migrations.js";
import { notifications } from "./notifications.js";
import { sequences } from "./sequences.js";
import { givingWay, grants, indexes, rowSecurity } from "./start-checks.js";
import { tables } from "./tables.js";
import { transactions } from "./transactions.js";
import { workers } from "./workers.js";

export type NamedFinding = Finding & { check: string };

/** What a check can need, and what it says when it has to do without. */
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
  ["giving-way", givingWay],
  ["row-security", rowSecurity, "tables"],
  ["indexes", indexes, "tables"],
  ["tables", tables, "tables"],
  ["sequences", sequences, "tables", "select", "rows"],
  ["workers", workers, "tables", "select", "rows"],
  ["transactions", transactions],
  ["bloat", bloat, "tables"],
  ["notifications", notifications],
];

/** Runs every check, and gives the findings as they come. One's failure does not stop the others. */
export async function* examine(given: Omit<Patient, "setup">): AsyncGenerator<NamedFinding> {
  const setup = await readSetup(given.db, given.tables);
  // The checks are for a worker's role, and none of them reads a table that a worker does not.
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
    // A missing column would make the later checks fail too, and bury the one thing to mend.
    if (check === migrations && findings[0]?.level === "problem") has.tables = false;
    for (const finding of findings) yield { check: name, ...finding };
  }
}

function couldNotRun(error: Error): Finding[] {
  return [{ level: "problem", summary: `The check could not run. ${error.message}` }];
}
