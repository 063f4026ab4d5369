import { sql } from "drizzle-orm";
import { specOf } from "../../core/define/registry.js";
import { finalError } from "../../core/settle/final-error.js";
import { readResult } from "../../core/settle/outcomes.js";
import { executeJson } from "../../db/execute.js";
import { deserialize } from "../../payloads/validate.js";
import type { Parent } from "../../types/job.js";
import type { Running } from "../../worker/hooks.js";

/** `job.parents`: all of them in the order of `dependsOn`, or those of one definition. */
export async function parents(
  { host, job, read }: Running,
  definition?: unknown,
): Promise<Parent[]> {
  const { jobs } = host.tables;
  const spec = definition === undefined ? undefined : specOf("job.parents", definition);
  const statement = sql`
    select coalesce(json_agg(parent order by listed.n), '[]')::text as json
    from unnest((select depends_on from ${jobs} where id = ${job.id}::bigint))
      with ordinality as listed(id, n),
    lateral (
      select id, name, status, result::text, ${finalError(host.tables)} as error
      from ${jobs} as job where id = listed.id
      offset 0
    ) as parent
    where ${spec ? sql`parent.name = ${spec.name}::text` : sql`true`}`;

  const rows = await read((db) => executeJson<Parent<string | null>[]>(db, statement));
  return Promise.all(
    rows.map(async ({ id, name, status, result, error }) => ({
      id,
      name,
      status,
      result: spec
        ? await readResult(spec, result)
        : result
          ? deserialize({ name, part: "result" }, result)
          : undefined,
      error: error ?? undefined,
    })),
  );
}
