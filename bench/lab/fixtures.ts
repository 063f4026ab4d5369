/** The name of the jobs in most runs. */
export const NAME = "send-receipt";
export const OTHER_NAME = "sync-stock";
/** How many orders the shop has. Jobs link to them in turn. */
export const ORDERS = 100_000;

/** A jobs table that is loaded once, by SQL. Each run that names it gets its own copy. */
export interface Fixture {
  name: string;
  jobs: number;
  insert(jobs: number, orders: number): string;
}

function fixture(name: string, jobs: number, columns: Record<string, string>): Fixture {
  const all = {
    name: `'${NAME}'`,
    order_id: "order_id",
    payload: "jsonb_build_object('n', n, 'orderId', order_id)",
    ...columns,
  };
  const insert = (count: number, orders: number) => `
    insert into jobs (${Object.keys(all)})
    select ${Object.values(all)}
    from generate_series(0, ${count - 1}) as n,
      lateral (select n % ${orders} + 1 as order_id, (${count} - n) * interval '0.5s' as age) as job`;
  return { name, jobs, insert };
}

/** A month of history, of which one job in a hundred failed. */
export const finished = fixture("finished", 5_000_000, {
  status: "case when n % 100 = 99 then 'failed' else 'completed' end",
  attempt: "1",
  created_at: "now() - age",
  run_at: "now() - age",
  locked_at: "now() - age",
  finished_at: "now() - age + interval '50ms'",
});

export const future = fixture("future", 1_000_000, { run_at: "now() + interval '1 day' + age" });

export const backlog = fixture("backlog", 1_000_000, { name: `'${OTHER_NAME}'` });

export const smallBacklog = fixture("small_backlog", 100_000, { name: `'${OTHER_NAME}'` });

/** The padding compresses well, so a job's size on disk gives no hint of its size in memory. */
export const largePayloads = fixture("large_payloads", 1_000, {
  payload: `jsonb_build_object('n', n, 'orderId', order_id, 'padding', repeat(md5(n::text), ${500_000 / 32}))`,
});
