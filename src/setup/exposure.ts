// Finds queue tables that strangers can reach. Supabase and Neon can serve every table over HTTP to
// whoever has the app's public key, and default privileges can expose a new table without anyone
// writing a GRANT. A stranger could then read payloads, and insert a job that a worker runs.
import { getTableConfig } from "drizzle-orm/pg-core";
import type { Outsider, Setup, TableSetup } from "./catalog.js";
import { listed, MIGRATE, type Problem } from "./problem.js";
import { allowsEveryRow } from "./row-security.js";

const HARM = "Whoever acts as such a role may be able to read payloads, or add a job that runs.";

/** Tables that row security ought to guard, and does not. */
export function exposedTables({ tables }: Setup): Problem[] {
  const unguarded = tables.filter((table) => !table.rowSecurity);
  const guarded = tables.filter((table) => table.rowSecurity);
  const unmigrated = unguarded.filter((table) => getTableConfig(table.declared).enableRLS);
  return [
    ...reachable(unguarded, (table) => table.outsiders, {
      how: "with no row-level security",
      advice:
        "Pass `rls: true` to jobTables(), or a private `schema`, and migrate. Or revoke the grants.",
    }),
    ...reachable(guarded, (table) => table.outsiders.filter((outsider) => outsider.exempt), {
      how: "past row-level security, as an owner or by BYPASSRLS",
      advice: "Take that away, or give jobTables() a private `schema`.",
    }),
    ...guarded.flatMap(openPolicy),
    ...(unmigrated.length > 0 ? [rowSecurityIsOff(unmigrated)] : []),
  ];
}

/**
 * Finds a policy that opens the table to outsiders by accident. A policy with no TO applies to
 * every role, which is easy to miss. A policy that names a role is taken to be deliberate.
 */
function openPolicy(table: TableSetup): Problem[] {
  const forAll = table.policies.filter((policy) => policy.permissive && policy.appliesToPublic);
  const letIn = ({ granted, policies }: Outsider): boolean => {
    const restrictive = table.policies.filter((it) => !it.permissive && policies.includes(it.name));
    return granted.some(
      (command) => command !== "truncate" && allowsEveryRow([...forAll, ...restrictive], command),
    );
  };
  const open = forAll.filter((policy) => policy.readsAll || policy.writesAll);
  return reachable([table], () => table.outsiders.filter(letIn), {
    how: `by the policy ${listed(open.map(({ name }) => `"${name}"`))}, which opens every row to every role`,
    advice: "Name the roles that the policy is for, with TO.",
  });
}

function reachable(
  tables: TableSetup[],
  outsidersOf: (table: TableSetup) => Outsider[],
  { how, advice }: { how: string; advice: string },
): Problem[] {
  const reached = tables.filter((table) => outsidersOf(table).length > 0);
  if (reached.length === 0) return [];
  const names = listed(reached.map(({ name }) => name));
  const who = describeRoles(reached.flatMap(outsidersOf));
  return [{ summary: `${who} can reach ${names} ${how}.`, advice: `${HARM} ${advice}` }];
}

function describeRoles(outsiders: Outsider[]): string {
  if (outsiders.some(({ role }) => role === "public")) return "Every role (PUBLIC)";
  const roles = [...new Set(outsiders.map(({ role }) => role))].map((role) => {
    const groups = outsiders.filter((it) => it.role === role && it.through !== role);
    return groups.length > 0 ? `${role} (through ${listed(groups.map((it) => it.through))})` : role;
  });
  return `${roles.length > 1 ? "The roles" : "The role"} ${listed(roles)}`;
}

function rowSecurityIsOff(tables: TableSetup[]): Problem {
  const names = listed(tables.map(({ name }) => name));
  return {
    summary: `Your schema has \`rls: true\`, but row-level security is off for ${names}.`,
    advice: "Migrate. If it was turned off by hand, run ENABLE ROW LEVEL SECURITY again.",
    fix: MIGRATE,
  };
}
