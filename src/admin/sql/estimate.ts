import { sql } from "drizzle-orm";
import type { Handle } from "../../db/handle.js";
import type { Tables } from "../../schema/tables.js";
import { read, rowsOf } from "./common.js";
import { sample } from "./sample.js";

export interface Estimate {
  name: string;
  state: string;
  count: number;
  /** How many sampled rows the count rests on. */
  drawn: number;
}

/** Estimates the number of jobs of each name and state from `size` rows. */
export function estimate(db: Handle, { jobs, now }: Tables, size: number): Promise<Estimate[]> {
  return read(
    db,
    sql`select ${rowsOf(sql`
      select name,
        case when status <> 'pending' then status when run_at <= ${now} then 'due' else 'scheduled' end as state,
        sum(weight) as count, count(*) as drawn
      from (${sample(jobs, size)}) as job
      group by 1, 2`)}::text as json`,
  );
}
