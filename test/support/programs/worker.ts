// A worker for the names in `input.define`. It does as each payload says, and reports every run.
import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../examples/shop/schema.js";
import { input, tell, told } from "../child.js";

interface Payload {
  tenant?: string;
  /** How many attempts throw. */
  failures?: number;
  /** Milliseconds of work. */
  work?: number;
  /** Runs until the parent sends "go". */
  hold?: boolean;
}

const db = drizzle({ connection: { connectionString: input.url, max: 6 } });
const queue = createQueue(schema);
const worker = queue.worker(db, input.worker);

async function times(id: number) {
  const { rows } = await db.execute(sql`
    select 1000 * date_part('epoch', clock_timestamp()) as now,
      (select 1000 * date_part('epoch', locked_at) from jobs where id = ${id}) as claimed`);
  return rows[0];
}

for (const [name, { keyLimit, ...options }] of Object.entries<{ keyLimit?: object }>(
  input.define,
)) {
  const definition = queue.define<Payload | undefined>(name, {
    backoff: 0,
    ...options,
    keyLimit: keyLimit && { ...keyLimit, key: (payload) => payload?.tenant ?? "none" },
  });
  worker.handle(definition, async ({ id, payload, attempt }) => {
    const { now: started, claimed } = await times(id);
    if (payload?.hold) await Promise.all([told("go"), tell("holding", { id })]);
    await new Promise((resolve) => setTimeout(resolve, payload?.work ?? 0));
    await tell("ran", { id, name, payload, claimed, started, ended: (await times(id)).now });
    if (attempt <= (payload?.failures ?? 0)) throw new Error("Not yet");
  });
}

await worker.start();
await tell("ready");
