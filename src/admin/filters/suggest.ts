// Implements `admin.suggest`: guesses what someone meant by a name or a value that no job has, by
// trying other spellings.
import { sql } from "drizzle-orm";
import type { PgColumn } from "drizzle-orm/pg-core";
import { columnName } from "../../db/columns/app-columns.js";
import { JobsError } from "../../errors.js";
import type { Context } from "../context.js";
import { namesOf } from "../figures/names.js";
import { loosely } from "../format.js";
import { list } from "../jobs/list.js";
import { readRows } from "../read.js";
import type { JobFilter } from "../types/index.js";
import { columnText, keepBadValue, readFilter } from "./filter.js";
import { withoutHash } from "./user-input.js";

export async function suggest(context: Context, filter: JobFilter): Promise<JobFilter | undefined> {
  readFilter(context, "suggest", filter);
  const name = filter.name === undefined ? undefined : await knownName(context, filter.name);
  let differs = name !== filter.name;
  const linkText = { ...filter.linkText };
  for (const [key, value] of Object.entries(linkText)) {
    linkText[key] = await knownValue(context, key, value);
    differs ||= linkText[key] !== value;
  }
  if (!differs) return undefined;
  return { ...filter, ...(name !== undefined && { name }), ...(filter.linkText && { linkText }) };
}

async function knownName({ db, tables, registry }: Context, text: string): Promise<string> {
  const stored = await readRows<{ name: string }>(
    db,
    sql`${namesOf(tables, "pending")} union ${namesOf(tables, "finished")}`,
  );
  const known = [...registry.definitions.keys(), ...stored.map(({ name }) => name)];
  const exact = [text, text.trim()].find((name) => known.includes(name));
  return exact ?? known.find((name) => loosely(name) === loosely(text)) ?? text;
}

async function knownValue(context: Context, key: string, input: string): Promise<string> {
  const { db, tables, budget } = context;
  const column = tables.appColumns.get(key) as PgColumn;
  const text = columnText(column, input);
  const bare = withoutHash(text);
  for (const value of new Set([text, text.trim(), bare, bare.toLowerCase(), bare.toUpperCase()])) {
    const page = await list(context, { linkText: { [key]: value } }, { limit: 1 }).catch(
      keepBadValue,
    );
    if (!(page instanceof JobsError) && page.jobs.length > 0) return value;
  }

  // No index finds other mixes of upper and lower case, so only the latest jobs are searched.
  if (bare.toLowerCase() === bare.toUpperCase() || !/text|char/.test(column.getSQLType()))
    return text;
  const [found] = await readRows<{ value: string }>(
    db,
    sql`
      select value from (
        select ${sql.identifier(columnName(db, column))}::text as value from ${tables.jobs}
        order by id desc
        limit ${budget}::int
      ) as latest
      where lower(value) = lower(${bare}::text)
      limit 1`,
  );
  return found?.value ?? text;
}
