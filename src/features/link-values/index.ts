// `job.link`: the job's values for the app's own columns, as a Drizzle select would give them.
//
// Every claim returns these values, so they have to be small. Only columns of a type that gets a
// B-tree index are included, since the index limits their size. Reading any other column throws.
import { getTableColumns, type SQL, sql } from "drizzle-orm";
import { alias, type PgColumn } from "drizzle-orm/pg-core";
import type { TablesAndFeatures } from "../../core/hooks.js";
import { arrayShape } from "../../db/columns/column-json.js";
import { columnText } from "../../db/columns/column-text.js";
import { list } from "../../db/sql/params.js";
import { eachHas } from "../../each-has.js";
import { JobsError } from "../../errors.js";
import { getsIndex } from "../../schema/indexes.js";
import type { WorkerFeature } from "../../worker/hooks.js";

interface Reader {
  returning: SQL | undefined;
  read(row: object): object;
}

const readerOf = eachHas(createReader);

export const linkValues: WorkerFeature = {
  onClaim: ({ tables }) => readerOf(tables) as { returning?: SQL },
  jobValues: { link: (row, { tables }) => readerOf(tables).read(row) },
};

// Drizzle 0.45 gives an array a type of its own, and 1.0 gives it that of its elements.
function isSmall(column: PgColumn): boolean {
  return getsIndex(arrayShape(column).element);
}

function createReader({ jobs, appColumns }: TablesAndFeatures): Reader {
  const ofJob: Record<string, PgColumn> = getTableColumns(alias(jobs, "job"));
  const columns = [...appColumns]
    .filter(([, column]) => isSmall(column))
    .map(([key, column], place) => ({
      key,
      field: `link${place}`,
      ...columnText(column, sql`${ofJob[key]}`),
    }));

  const others = {};
  for (const [key, column] of appColumns) {
    const message = `job.link has no ${column.getSQLType()} column, since ${key} may be large. Select it from the job's row.`;
    const get = (): never => {
      throw new JobsError("UNSUPPORTED", message);
    };
    if (!isSmall(column)) Object.defineProperty(others, key, { get });
  }

  const selected = columns.map(({ select, field }) => sql`${select} as ${sql.raw(field)}`);
  return {
    returning: columns.length > 0 ? list(selected) : undefined,
    read(row) {
      const link = columns.length < appColumns.size ? Object.create(others) : {};
      for (const { key, field, mayThrow, read } of columns) {
        const text = Reflect.get(row, field) as string | null;
        // A value that cannot be read must not fail a job whose handler never asks for it.
        if (mayThrow && text !== null)
          Object.defineProperty(link, key, { enumerable: true, get: () => read(text) });
        else link[key] = text === null ? null : read(text);
      }
      return link;
    },
  };
}
