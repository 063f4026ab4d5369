// Splits a migration into statements, and recognises the few kinds that the plan treats specially.
// This is no parser of SQL. A statement that matches no pattern is simply run as it stands.
import { createHash } from "node:crypto";

export interface Statement {
  /** The statement without comments or a final semicolon. */
  sql: string;
  /**
   * A hash that identifies the statement, and stays the same when other statements of the file are
   * edited.
   */
  key: string;
}

export interface Name {
  schema: string | undefined;
  name: string;
}

const TOKEN = new RegExp(
  [
    /--.*/,
    /\/\*(?:\/\*[\s\S]*?\*\/|[\s\S])*?\*\//, // a comment, which may hold others
    /E'(?:\\[\s\S]|''|[^'\\])*'|'[^']*'|"[^"]*"/,
    /(\$[\p{L}\w]*\$)[\s\S]*?\1/u, // a string in dollar quotes
    /begin\s+atomic\b|[\p{L}\w][\p{L}\w$]*/u,
    /[\s\S]/,
  ]
    .map(({ source }) => source)
    .join("|"),
  "giu",
);

/** `chunks` are the texts between drizzle-kit's breakpoints, which a config or a person may leave out. */
export function splitStatements(chunks: string[]): Statement[] {
  const counts = new Map<string, number>();
  return chunks
    .flatMap(splitChunk)
    .map((text) => text.trim())
    .filter(Boolean)
    .map((sql) => {
      const count = (counts.get(sql) ?? 0) + 1;
      counts.set(sql, count);
      return {
        sql,
        key: createHash("sha256").update(`${count} ${sql}`).digest("hex").slice(0, 24),
      };
    });
}

function splitChunk(chunk: string): string[] {
  const texts = [""];
  // The body of a rule or of an SQL function has semicolons of its own.
  let depth = 0;
  for (const [token] of chunk.matchAll(TOKEN)) {
    if (/^(\(|case|begin\s+atomic)$/i.test(token)) depth++;
    if (/^(\)|end)$/i.test(token) && depth > 0) depth--;
    if (token === ";" && depth === 0) texts.push("");
    else texts[texts.length - 1] += /^(--|\/\*)/.test(token) ? " " : token;
  }
  return texts;
}

const WORD = String.raw`(?:"(?:[^"]|"")+"|[\p{L}_][\p{L}\w$]*)`;
const NAME = String.raw`${WORD}(?:\.${WORD})?`;
const TABLE = `(?:if (?:not )?exists )?(?:only )?(?<table>${NAME})`;

/** A space in `source` stands for any white space. */
function pattern(source: string, flags = ""): RegExp {
  return new RegExp(source.replaceAll(" ", String.raw`\s+`), `isu${flags}`);
}

const PATTERNS = {
  createIndex: pattern(
    `^create (?<unique>unique )?index (?:concurrently )?(?<optional>if not exists )?(?<index>${WORD}) on ${TABLE}(?<definition>.*)`,
  ),
  dropIndex: pattern(`^drop index (?:concurrently )?(?:if exists )?(?<index>${NAME})$`),
  addColumn: pattern(`^alter table ${TABLE} add column `),
  /** A constraint that Postgres checks against every row, unless it is added as NOT VALID. */
  addCheckedConstraint: pattern(
    String.raw`^alter table ${TABLE} add constraint (?<constraint>${WORD}) (?:foreign key|check)\b(?!.*\bnot valid$)`,
  ),
  /** Any statement that defines a table or a part of one. */
  defineTable: pattern(
    `^(?:(?:create|alter) table|create (?:unique )?(?:index|policy) (?:if not exists )?${WORD} on) ${TABLE}`,
  ),
};

type Part = "table" | "index" | "constraint" | "definition";
type Parts = Record<Part, string> & { unique?: string; optional?: string };

/** The parts of a statement of this kind, as they are written. Only those in its pattern are there. */
export function match(kind: keyof typeof PATTERNS, sql: string): Parts | undefined {
  return PATTERNS[kind].exec(sql)?.groups as Parts | undefined;
}

const LOCKED_TABLE = pattern(
  String.raw`\b(?:table|references|on|lock|truncate) (?!table )${TABLE}`,
  "g",
);

/** The tables that a statement names in a place where it takes a lock that stops their writers. */
export function lockedTables(sql: string): Name[] {
  if (!/^(alter|create|drop|lock|truncate|do)\b/i.test(sql)) return [];
  return [...sql.matchAll(LOCKED_TABLE)].map((found) => parseName(found.groups?.table as string));
}

/** A name as Postgres reads it: folded to lower case unless it is quoted. */
export function parseName(written: string): Name {
  const [name, schema] = (written.match(pattern(WORD, "g")) ?? [])
    .map((word) =>
      word.startsWith('"') ? word.slice(1, -1).replaceAll('""', '"') : word.toLowerCase(),
    )
    .reverse();
  return { schema, name: name as string };
}
