// The journal is Drizzle's table of the migrations that a database has had. This command reads and
// writes it as Drizzle does, so the two tools can be mixed.
//
// A migration is entered in the journal only once all of its steps are done. Until then, each step
// records its statements in a scratch table as it commits, so that a second run can continue from
// there. The last step drops that table.

import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { readMigrationFiles } from "drizzle-orm/migrator";
import { literal } from "../../db/sql/params.js";
import { CliError } from "../errors.js";
import type { KitConfig } from "./config.js";
import { type Connection, identifier, textArray } from "./connection.js";
import { type Statement, splitStatements } from "./statements.js";

/** The scratch table has the name of the journal's table, with this suffix. */
export const PROGRESS_SUFFIX = "_dj_progress";

export interface Migration {
  name: string;
  statements: Statement[];
  /** The statement that enters the migration in the journal. */
  entry: string;
}

/** Only Drizzle 1.0 gives a `name`. */
type File = ReturnType<typeof readMigrationFiles>[number] & { name?: string };
type Entry = { hash: string; created_at: number; name?: string | null };

export class Journal {
  readonly #connection: Connection;
  readonly #files: File[];
  readonly #tags: string[];
  readonly #table: string;
  readonly #progress: string;

  private constructor(connection: Connection, { folder, journal }: KitConfig) {
    this.#connection = connection;
    this.#table = identifier(journal.schema, journal.table);
    this.#progress = identifier(journal.schema, journal.table.slice(0, 50) + PROGRESS_SUFFIX);
    try {
      this.#files = readMigrationFiles({ migrationsFolder: folder });
    } catch (error) {
      throw new CliError(
        `Could not read the migrations in ${folder}: ${(error as Error).message}`,
        undefined,
        ["If there are none yet, run `npx drizzle-kit generate`."],
      );
    }
    const list = join(folder, "meta/_journal.json");
    const entries = existsSync(list) ? JSON.parse(readFileSync(list, "utf8")).entries : [];
    this.#tags = entries.map(({ tag }: { tag: string }) => tag);
  }

  /** Opens the journal, and creates its table if the database has none. */
  static async open(connection: Connection, config: KitConfig): Promise<Journal> {
    const journal = new Journal(connection, config);
    if (await journal.#exists(journal.#table)) return journal;
    const hasNames = journal.#files.some(({ name }) => name);
    await connection(`
      create schema if not exists ${identifier(config.journal.schema)};
      create table ${journal.#table} (
        id serial primary key, hash text not null, created_at bigint
        ${hasNames ? ", name text, applied_at timestamp with time zone default now()" : ""}
      )`);
    return journal;
  }

  async pending(): Promise<Migration[]> {
    const rows = await this.#connection<{ json: string }>(
      `select to_json(entry)::text as json from ${this.#table} as entry`,
    );
    const entries: Entry[] = rows.map(({ json }) => JSON.parse(json));
    const nameColumn = await this.#connection(
      `select 1 from pg_attribute where attrelid = ${literal(this.#table)}::regclass and attname = 'name'`,
    );
    return this.#files.flatMap((file, place) => {
      if (entries.some((entry) => covers(entry, file))) return [];
      const values = { hash: file.hash, created_at: file.folderMillis };
      if (file.name && nameColumn.length > 0) Object.assign(values, { name: file.name });
      const literals = Object.values(values).map((value) => literal(String(value)));
      return {
        name: file.name ?? (this.#tags[place] as string),
        statements: splitStatements(file.sql),
        entry: `insert into ${this.#table} (${Object.keys(values)}) values (${literals})`,
      };
    });
  }

  /** The keys of the statements that earlier steps of the next migration have run. */
  async done(): Promise<Set<string>> {
    if (!(await this.#exists(this.#progress))) return new Set();
    const rows = await this.#connection<{ statement: string }>(
      `select statement from ${this.#progress} where entries = ${this.#length}`,
    );
    return new Set(rows.map(({ statement }) => statement));
  }

  /** SQL that notes these statements as done. */
  noting(statements: Statement[]): string[] {
    const keys = textArray([...new Set(statements.map(({ key }) => key))]);
    return [
      `create table if not exists ${this.#progress} (entries bigint, statement text, primary key (entries, statement))`,
      `insert into ${this.#progress} select ${this.#length}, unnest(${keys})`,
    ];
  }

  /** SQL that drops those notes. */
  get forgetting(): string {
    return `drop table if exists ${this.#progress}`;
  }

  // The number of the journal's entries. The scratch table's notes are valid only while this is
  // unchanged, because drizzle-kit may have finished the migration meanwhile.
  get #length(): string {
    return `(select count(*) from ${this.#table})`;
  }

  async #exists(table: string): Promise<boolean> {
    const found = await this.#connection(
      `select 1 where to_regclass(${literal(table)}) is not null`,
    );
    return found.length > 0;
  }
}

/** Whether Drizzle would take this entry to mean that the file has been applied. */
function covers(entry: Entry, file: File): boolean {
  if (file.name === undefined) return entry.created_at >= file.folderMillis;
  if (entry.name !== undefined) return entry.name === file.name;
  // Drizzle 1.0 has not yet added names to this table. When it does, it will match entries to files
  // by their time in whole seconds, or else by their hash.
  return (
    entry.created_at - (entry.created_at % 1_000) === file.folderMillis || entry.hash === file.hash
  );
}
