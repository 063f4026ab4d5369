// Finds the queues in a database by the shape of their tables. The app's schema would not do, since
// it is already that of the new release, and one Postgres schema may hold several queues.
import { ROLES } from "../../schema/tables.js";
import { type Connection, identifier, textArray } from "./connection.js";
import type { Name } from "./statements.js";

/**
 * The prefix of a new index's interim name, which it has from its build until it replaces the old
 * index.
 */
export const BUILD_PREFIX = "dj_new_";

/** One of a queue's tables. The queue's `jobs` table exists, but this table may not yet. */
export interface QueueTable {
  schema: string;
  name: string;
  /** With its schema, for SQL. */
  quoted: string;
  /** False for a table that a later release adds. */
  exists: boolean;
  /** True if a name with no schema means this table. */
  visible: boolean;
  indexes: { name: string; valid: boolean }[];
}

const TABLE_NAMES = ROLES.map((role) =>
  role.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
);

export class Catalog {
  readonly tables: QueueTable[];

  private constructor(tables: QueueTable[]) {
    this.tables = tables;
  }

  static async read(connection: Connection): Promise<Catalog> {
    const rows = await connection<{ json: string }>(`
      select json_build_object(
        'schema', nspname, 'name', name, 'exists', found.oid is not null, 'visible', pg_table_is_visible(jobs.oid),
        'indexes', array(
          select json_build_object('name', relname, 'valid', indisvalid)
          from pg_index join pg_class on oid = indexrelid where indrelid = found.oid
        )
      )::text as json
      from pg_class as jobs
      join pg_namespace as namespace on namespace.oid = jobs.relnamespace
      cross join unnest(${textArray(TABLE_NAMES)}) as bare
      cross join concat(left(jobs.relname, -length('jobs')), bare) as name
      left join pg_class as found on found.relnamespace = jobs.relnamespace and found.relname = name
      where jobs.relkind = 'r' and jobs.relname like '%jobs' and (
        select count(*) = 2 from pg_attribute where attrelid = jobs.oid and attname in ('lease_token', 'lost_workers')
      )`);
    const tables = rows.map(({ json }): QueueTable => JSON.parse(json));
    return new Catalog(tables.map((it) => ({ ...it, quoted: identifier(it.schema, it.name) })));
  }

  table({ schema, name }: Name): QueueTable | undefined {
    return this.#inSchema(schema).find((table) => table.name === name);
  }

  tableOfIndex({ schema, name }: Name): QueueTable | undefined {
    return this.#inSchema(schema).find(({ indexes }) => indexes.some((it) => it.name === name));
  }

  #inSchema(schema: string | undefined): QueueTable[] {
    return this.tables.filter((it) => (schema === undefined ? it.visible : it.schema === schema));
  }
}
