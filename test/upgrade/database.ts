// A database as a release left it, and the way from there to today's schema.
import { readFile } from "node:fs/promises";
import { onTestFinished } from "vitest";
import { withClient } from "../support/databases.js";
import { Project } from "../support/packed.js";
import { testDatabase } from "../support/shop.js";
import { migratingApp } from "./app.js";

const DAY = 86_400_000;

/** An app whose one migration is that of 0.1.0, with the fixture's rows. */
export async function oldApp() {
  const url = await testDatabase({ empty: true });
  const app = await Project.create();
  onTestFinished(() => app.remove());
  const { migrateTo, upgrade } = await migratingApp(app, url);

  await migrateTo("0.1.0");
  const fixture = await readFile(new URL("0.1.0.sql", import.meta.url), "utf8");
  await withClient(url, (client) => client.query(fixture));
  const madeAt = Date.parse(/ at (\S+)/.exec(fixture)[1]);
  await shiftDays(url, Math.floor((Date.now() - madeAt) / DAY));
  return { url, upgrade };
}

/** Moves every stored time. Whole days, so that a daily schedule's next tick is still a tick. */
export function shiftDays(url: string, days: number) {
  return withClient(url, async (client) => {
    const { rows } = await client.query(`
      select table_name as table, array_agg(column_name::text) as columns
      from information_schema.columns
      where table_schema = 'public' and data_type = 'timestamp with time zone'
      group by table_name`);
    const updates = rows.map(({ table, columns }) => {
      const moved = columns.map((name) => `${name} = ${name} + interval '${days * 24} hours'`);
      return `update ${table} set ${moved};`;
    });
    await client.query(`${updates.join("")}
      update job_limits set starts = (
        select jsonb_agg(jsonb_build_array((start ->> 0)::bigint + ${days * DAY}, start -> 1))
        from jsonb_array_elements(starts) as start
      )`);
  });
}

/** Every row of the four tables, with each value as the text that Postgres has for it. */
export function storedRows(url: string) {
  return withClient(url, async (client) => {
    const types = { getTypeParser: () => String };
    const all = async (from: string) =>
      (await client.query({ text: `select * from ${from}`, types })).rows;
    return {
      jobs: await all("jobs order by id"),
      attempts: await all("job_attempts order by id"),
      limits: await all("job_limits order by name, key"),
      schedules: await all("job_schedules order by name, key"),
    };
  });
}

/** All that migrations define in a database, as sorted lines, for comparing two. */
export function definitions(url: string) {
  return withClient(url, async (client) => {
    const { rows } = await client.query(`
      with mine as (
        select * from pg_class where relnamespace::regnamespace::text !~ '^(pg_|information_schema)'
      )
      select concat_ws(' ', oid::regclass, relkind, relrowsecurity) as line from mine where relname !~ '_seq$'
      union all
      select concat_ws(' ', pg_get_indexdef(indexrelid), indisvalid) from pg_index join mine on oid = indexrelid
      union all
      select concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(it.oid))
      from pg_constraint as it join mine on mine.oid = conrelid
      union all
      select concat_ws(' ', table_schema, table_name, column_name, udt_name, is_nullable, column_default)
      from information_schema.columns where table_schema !~ '^(pg_|information_schema)'
      union all
      select concat_ws(' ', schemaname, tablename, policyname, roles, qual) from pg_policies
      order by 1`);
    return rows.map(({ line }) => line as string);
  });
}
