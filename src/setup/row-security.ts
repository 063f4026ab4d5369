// Finds row-level security that would hide rows from a worker. Postgres raises no error for a row
// that it hides, so such a worker would run nothing and look healthy. No query can detect hidden
// rows. So a worker's policies are accepted only if they are plainly `true`, even where a condition
// would happen to hold for every row.
import type { Command, Policy, Setup, TableSetup } from "./catalog.js";
import { listed, type Problem } from "./problem.js";

/** The clauses of a policy that Postgres applies to each command. */
const CLAUSES: Record<Command, ("readsAll" | "writesAll")[]> = {
  select: ["readsAll"],
  insert: ["writesAll"],
  update: ["readsAll", "writesAll"],
  delete: ["readsAll"],
};

/** Finds the tables in which row security may hide a row from the worker's role. */
export function hiddenRows({ role, tables }: Setup): Problem[] {
  const guarded = tables.filter((table) => table.rowSecurityApplies);
  const problems: Problem[] = [];

  const closed = guarded.filter((table) =>
    table.needs.some((command) => !isOpened(policiesOfRole(table), command)),
  );
  if (closed.length > 0) {
    const names = closed.map(({ name }) => name);
    const policy = `"all rows for ${role.replaceAll('"', "")}"`;
    problems.push({
      summary: `Row-level security keeps rows of ${listed(names)} from the role ${role}, and a worker needs them all.`,
      advice:
        "Connect workers as the tables' owner, or give their role a policy for every row: in your " +
        'schema, as under "Row-level security" in docs/deployment.md, or with this.',
      fix: names
        .map((name) => `create policy ${policy} on ${name} to ${role} using (true);`)
        .join(" "),
    });
  }

  for (const table of guarded) {
    for (const policy of policiesOfRole(table)) {
      if (!table.needs.some((command) => narrows(policy, command))) continue;
      problems.push({
        summary: `Row-level security keeps rows of ${table.name} from the role ${role}, by the restrictive policy "${policy.name}".`,
        advice: "A worker needs them all. Limit that policy to your other roles, with TO.",
      });
    }
  }
  return problems;
}

/** True if the role's selects leave out no row of this table. */
export function seesEveryRow(table: TableSetup): boolean {
  return !table.rowSecurityApplies || allowsEveryRow(policiesOfRole(table), "select");
}

/**
 * True if these policies let every row through. Postgres lets a row through if at least one
 * permissive policy and all the restrictive policies allow it.
 */
export function allowsEveryRow(policies: Policy[], command: Command): boolean {
  return isOpened(policies, command) && !policies.some((policy) => narrows(policy, command));
}

function isOpened(policies: Policy[], command: Command): boolean {
  return CLAUSES[command].every((clause) =>
    policies.some((policy) => policy.permissive && covers(policy, command) && policy[clause]),
  );
}

function narrows(policy: Policy, command: Command): boolean {
  if (policy.permissive || !covers(policy, command)) return false;
  return CLAUSES[command].some((clause) => policy[clause] === false);
}

function covers(policy: Policy, command: Command): boolean {
  return policy.command === "all" || policy.command === command;
}

function policiesOfRole({ policies }: TableSetup): Policy[] {
  return policies.filter((policy) => policy.appliesToRole);
}
