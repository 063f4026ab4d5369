// The types and helpers that all the checks of `doctor` share.

import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import type { Admin } from "../../admin/index.js";
import type { Handle } from "../../db/handle.js";
import type { Tables } from "../../schema/tables.js";
import type { Setup } from "../../setup/catalog.js";
import type { Problem } from "../../setup/problem.js";

/** What a check gets to look at. */
export interface CheckContext {
  db: Handle;
  tables: Tables;
  admin: Admin;
  setup: Setup;
  /** How long a job may wait, or a transaction stay open, before it is reported. Milliseconds. */
  tolerance: number;
}

export interface Finding {
  /** Only a problem fails the command. */
  level: "ok" | "skipped" | "warning" | "problem";
  summary: string;
  /** What to do about it. */
  advice?: string;
  /** A command or statement to copy. */
  fix?: string;
}

/** One check of `doctor`. It returns at least one finding, and changes nothing. */
export type Check = (context: CheckContext) => Promise<Finding[]>;

export function orElseOk(findings: Finding[], summary: string): Finding[] {
  return findings.length > 0 ? findings : [{ level: "ok", summary }];
}

export function asProblems(problems: Problem[]): Finding[] {
  return problems.map((problem) => ({ level: "problem", ...problem }));
}

/** The oid of a table that exists. */
export function oidOf({ setup }: CheckContext, table: PgTable): SQL {
  return sql`${setup.tables.find(({ declared }) => declared === table)?.oid}::bigint::oid`;
}
