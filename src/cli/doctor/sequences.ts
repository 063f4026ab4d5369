// Finds id sequences that are behind their tables, or used up. Logical replication and most copying
// tools carry rows over, but not a sequence's current value.
import { sql } from "drizzle-orm";
import { readRows } from "../../admin/read.js";
import type { Id, TableSetup } from "../../setup/catalog.js";
import { catchUpSequence } from "../../setup/keys.js";
import { type Check, type CheckContext, type Finding, orElseOk } from "./check.js";

type Sequence = NonNullable<Id["sequence"]>;

export const sequences: Check = async (context) => {
  const { role, tables } = context.setup;
  const findings: Finding[] = [];
  for (const table of tables) {
    const sequence = table.id?.sequence;
    if (!sequence) continue;
    // If the id is not an identity column, every insert needs the sequence, and the `grants` check
    // reports it.
    if (table.declared === context.tables.jobs && table.id?.identity && !sequence.mayUse) {
      findings.push({
        level: "warning",
        summary: `The role ${role} may not use ${sequence.name}, so it cannot give a uniqueKey to enqueueMany or enqueueFrom.`,
        advice: "If it ever does, have the owner run this.",
        fix: `grant usage on sequence ${sequence.name} to ${role};`,
      });
    }
    findings.push(...(await nextId(context, table, sequence)));
  }
  return orElseOk(findings, "New rows get ids that are free.");
};

async function nextId(
  { db, setup }: CheckContext,
  table: TableSetup,
  { name, maySelect }: Sequence,
): Promise<Finding[]> {
  if (!maySelect) {
    return [
      {
        level: "skipped",
        summary: `This role cannot see whether ${name} is behind its table.`,
        fix: `grant select on sequence ${name} to ${setup.role};`,
      },
    ];
  }
  // Postgres itself has quoted the name. Reading a sequence ignores the statement's snapshot, so an
  // insert that commits meanwhile cannot make the sequence seem behind.
  const [found] = await readRows<{ next: string; highest: string | null; limit: string }>(
    db,
    sql`
      select (last_value::numeric + case when is_called then seqincrement else 0 end)::text as next,
        (select max(id) from ${table.declared})::text as highest, seqmax::text as limit
      from ${sql.raw(name)} as sequence join pg_sequence on seqrelid = sequence.tableoid`,
  );
  if (!found) return [];
  const next = BigInt(found.next);
  if (found.highest !== null && next <= BigInt(found.highest)) {
    return [
      {
        level: "problem",
        summary: `The sequence ${name} gives ${next} next, but ${table.name} has ids up to ${found.highest}.`,
        advice: "Inserts can fail on a taken id, and new jobs sort before old ones. Move it on.",
        fix: catchUpSequence(table.name),
      },
    ];
  }
  if (next > BigInt(found.limit)) {
    return [
      {
        level: "problem",
        summary: `The sequence ${name} has run out at ${found.limit}, so every insert fails.`,
        fix: `alter sequence ${name} as bigint no maxvalue;`,
      },
    ];
  }
  return [];
}
