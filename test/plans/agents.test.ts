// Streams, watches, restarts and keyed messages, beside many other jobs that have chunks, steps and messages.
import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import { jobChunks } from "../../examples/shop/schema.js";
import { claim } from "../../src/core/claim/claim.js";
import { registryOf, specOf } from "../../src/core/define/registry.js";
import { readWatched } from "../../src/features/watch/read.js";
import { checkUnread } from "../../src/features/workflows/messages/unread.js";
import { restartWith } from "../../src/features/workflows/restart.js";
import { ChunkWriter } from "../../src/features/workflows/storage/chunks.js";
import { look } from "../../src/features/workflows/storage/look.js";
import { readNextDue } from "../../src/worker/draining/next-due.js";
import { range } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";
import { budgets, databaseOn, keepPlans, runOn, TABLES } from "./meter.js";

/** The first 200 jobs are due. The last one has a long stream. */
const JOBS = 20_000;

const FILL = `
  insert into jobs (name, payload, unique_key, run_at, dj_waits, dj_options)
  select 'flow', '{}', n, now() + case when n <= 200 then interval '0' else interval '1 day' end,
    '{}', '{"timeout":[],"mail":"collects"}'
  from generate_series(1, ${JOBS}) as n;
  insert into job_steps (job_id, name, kind, status, attempt, details)
  select id, n, 'step', 'completed', 1, '{}' from jobs, generate_series(1, 3) as n;
  insert into job_messages (job_id, name, data, bytes)
  select id, 'note', jsonb_build_object('n', n, 'text', repeat('x', 100)), 120 from jobs, generate_series(1, 3) as n;
  insert into job_chunks (job_id, position, step, value, created_at)
  select id, n, 'answer', to_json(repeat('x', 50)), now() - interval '1 hour'
  from jobs, generate_series(1, case when id = ${JOBS} then 30000 else 5 end) as n`;

const STATISTICS = {
  missing: FILL,
  fresh: `${FILL}; analyze`,
  "taken when one job had all the chunks": `
    insert into jobs (id, name, payload) overriding system value values (0, 'old', '{}');
    insert into job_chunks (job_id, position, step) select 0, n, 'answer' from generate_series(1, 2000) as n;
    analyze; delete from jobs; ${FILL}`,
  "and plans from when the tables were empty": FILL,
};

postgresTest.for(Object.entries(STATISTICS))(
  "they read little with statistics %s",
  { timeout: 120_000 },
  async ([statistics, fill]) => {
    const { db, queue } = await openShop();
    for (const table of TABLES)
      await db.execute(`alter table ${table} set (autovacuum_enabled = off)`);
    if (statistics.includes("plans")) await keepPlans(db);
    await db.execute(fill);
    const { tables } = registryOf("test", queue).settings;
    const flow = queue.define("flow");
    const spec = specOf("test", flow);
    const within = budgets(db);

    const question = (id: number, after: number) => ({ id, after, progress: null });
    const [end] = await within("a watch at the end of a long stream", 40, (handle) =>
      readWatched(handle, tables, [question(JOBS, 29_998)]),
    );
    expect(end.chunks).toHaveLength(2);
    const [page] = await within("a watch at its start", 80, (handle) =>
      readWatched(handle, tables, [question(JOBS, 0)]),
    );
    expect(page.chunks).toHaveLength(1_000);
    const many = range(200).map((n) => question(50 * n + 1, 4));
    const seen = await within("200 watches", 2_000, (handle) => readWatched(handle, tables, many));
    expect(seen.map(({ chunks }) => chunks.length)).toEqual(many.map(() => 1));

    const due = await within("finding the next due time", 170, (handle) =>
      readNextDue(handle, { tables, specs: [spec] } as never),
    );
    expect(due.names).toHaveLength(1);

    const note = queue.message("note");
    for (const [uniqueKey, duplicate] of [
      [5_000, true],
      ["new", false],
    ] as const) {
      const sent = await within(`sendOrEnqueue to the key ${uniqueKey}`, 160, (handle) =>
        note.sendOrEnqueue(handle, { job: flow, uniqueKey }, "hello"),
      );
      expect(sent.duplicate).toBe(duplicate);
    }
    const want = JSON.stringify(["note", { n: 3 }]);
    const sight = await within("a look for a match", 75, (handle) =>
      look(runOn(handle, tables), { id: 5_000, waits: [], wants: [want] }),
    );
    expect(JSON.parse(sight.messages[0].data).n).toBe(3);

    for (const size of [1, 100]) {
      const terms = { token: randomUUID(), lease: 60_000 };
      const rows = await claim(db, spec, size, terms);
      const held = rows.map((row) => ({ id: row.id, token: terms.token, spec, row }));

      const before = await db.$count(jobChunks);
      await within(`${size} streams that start again`, 100 + 80 * size, (handle) => {
        const host = { tables, database: databaseOn(handle) };
        const streaming = held.map(async (job) => {
          const running = { host, job, signal: new AbortController().signal };
          const lifecycle = { isOver: false, abandon: expect.unreachable };
          const writer = new ChunkWriter({ running, lifecycle, work: (task) => task() } as never);
          await writer.begin("answer");
          writer.add("answer", '"word"');
          await writer.flush();
        });
        return Promise.all(streaming);
      });
      // Each has lost its five chunks, and has got a reset and a word.
      expect(await db.$count(jobChunks)).toBe(before - 3 * size);

      const completions = held.map((job) => ({ job }));
      await within(`${size} checks for unread messages`, 100 + 70 * size, (handle) =>
        checkUnread.write(handle, tables, completions as never, true),
      );
      expect(held).toMatchObject(held.map(() => ({ unread: 3 })));

      const restart = restartWith("null");
      const batch = held.map((job) => ({ ...job, ...restart }));
      const { accepted } = await within(`${size} restarts`, 100 + 70 * size, (handle) =>
        restart.write(handle, tables, batch as never, {}),
      );
      expect(accepted).toEqual(held.map(() => true));
    }
  },
);
