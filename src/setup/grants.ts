import type { Setup } from "./catalog.js";
import { listed, type Problem } from "./problem.js";

/**
 * Finds the grants that a worker lacks. Without this check, some would be missed only much later,
 * as when a job fails for the first time.
 */
export function missingGrants({ role, tables }: Setup): Problem[] {
  const missing = new Set<string>();
  for (const { name, schema, mayUseSchema, needs, granted, id } of tables) {
    if (!mayUseSchema) missing.add(`usage on schema ${schema}`);
    const commands = needs.filter((command) => !granted.includes(command));
    if (commands.length > 0) missing.add(`${commands.join(", ")} on ${name}`);
    // An identity column needs no grant on its sequence. A serial column does, and tools that copy
    // tables can turn the former into the latter.
    if (id?.sequence && !id.identity && !id.sequence.mayUse) {
      missing.add(`usage on sequence ${id.sequence.name}`);
    }
  }
  if (missing.size === 0) return [];
  const objects = [...missing].map((grant) => grant.slice(grant.indexOf(" on ") + 4));
  return [
    {
      summary: `The role ${role} lacks grants that a worker needs, on ${listed(objects)}.`,
      advice: "Have the owner run this.",
      fix: [...missing].map((grant) => `grant ${grant} to ${role};`).join(" "),
    },
  ];
}
