import type { Queue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { registryOf } from "../../src/core/define/registry.js";
import { Pruner } from "../../src/features/retention/prune.js";

/** Stops a queue's clock at `time`. The function that it returns moves the clock. */
export function setClock(queue: Queue, time: string | number) {
  const { tables } = registryOf("setClock", queue).settings;
  const move = (to: string | number) => {
    tables.now = sql`${new Date(to).toISOString()}::text::timestamptz`;
    tables.begun = tables.now;
  };
  move(time);
  return move;
}

/** One pass of retention on this handle. It gives the number of jobs that went. */
export async function prune(db, tables, rules) {
  let deleted = 0;
  const counting = {
    async execute(statement) {
      const result = await db.execute(statement);
      const [{ json }] = result.rows;
      if (/^\d+$/.test(json)) deleted += Number(json);
      return result;
    },
  };
  const onRefused = (error) => expect.unreachable(String(error));
  const pruner = new Pruner(tables, rules, { query: (work) => work(counting), onRefused });
  while (await pruner.next());
  return deleted;
}
