// How long an upgrade holds up an app that has five million jobs. README.md has the method, and docs/upgrading.md the figures.
//
//   npx tsx bench/upgrade.ts [--from 0.1.0,0.2.0] [--by drizzle-jobs,drizzle-kit] [--jobs n] [--repeats n] [--url u]
//
// It starts a server of its own. With --url it uses that one, and leaves the filled databases there for next time.
import "../scripts/assets.mjs";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { createDatabase, withClient } from "../test/support/databases.js";
import { Project } from "../test/support/packed.js";
import { PostgresServer } from "../test/support/postgres-server.js";
import { type Migrator, migratingApp } from "../test/upgrade/app.js";
import { buildRelease, type Version } from "../test/upgrade/releases.js";
import { type Report, startTraffic } from "../test/upgrade/traffic.js";

const { values: flags } = parseArgs({
  options: {
    from: { type: "string", default: "0.1.0,0.2.0" },
    by: { type: "string", default: "drizzle-jobs,drizzle-kit" },
    jobs: { type: "string", default: "5000000" },
    repeats: { type: "string", default: "3" },
    url: { type: "string" },
  },
});
const JOBS = Number(flags.jobs);
const ORDERS = Math.ceil(JOBS / 10);
const BEFORE = 10_000;
const AFTER = 2_000;

// A tenth of the jobs are pending for later, with keys and priorities, so that the new indexes have entries.
const FILL = `
  insert into orders (customer, total_cents) select 'Customer ' || n, 100 from generate_series(1, ${ORDERS}) as n;
  insert into jobs (name, payload, status, attempt, finished_at, order_id)
  select 'old-' || n % 10, jsonb_build_object('orderId', n, 'note', md5(n::text)), 'completed', 1,
    now() - n * interval '1 second', 1 + n % ${ORDERS}
  from generate_series(1, ${JOBS - ORDERS}) as n;
  insert into jobs (name, payload, run_at, priority, limit_key, fifo_key, unique_key)
  select 'later', to_jsonb(n), now() + interval '1 year', n % 3, n % 1000, 'line ' || n, n
  from generate_series(1, ${ORDERS}) as n`;

/** Gives the name of a database to copy, which has the release's schema and the jobs. */
async function template(serverUrl: string, version: Version): Promise<string> {
  const name = `upgrade_${version.replaceAll(".", "_")}_${JOBS}`;
  const onServer = (text: string) => withClient(serverUrl, (client) => client.query(text));
  if ((await onServer(`select from pg_database where datname = '${name}'`)).rowCount) return name;

  console.error(`filling ${name}`);
  const database = await createDatabase(serverUrl);
  await (await migratingApp(await scratch.child(), database.url)).migrateTo(version);
  await withClient(database.url, async (client) => {
    await client.query(FILL);
    await client.query("vacuum analyze");
  });
  await onServer(`alter database ${database.name} rename to ${name}`);
  return name;
}

async function measure(serverUrl: string, version: Version, by: Migrator): Promise<object> {
  const { url, name, drop } = await createDatabase(serverUrl, await template(serverUrl, version));
  const app = await migratingApp(await scratch.child(), url);
  await app.migrateTo(version);
  await app.generate();
  await withClient(url, (client) => client.query("checkpoint"));

  const traffic = startTraffic({
    url,
    release: buildRelease(version, scratch.folder),
    orders: ORDERS,
  });
  try {
    await traffic.ready();
    await sleep(AFTER);
    await traffic.report();
    await sleep(BEFORE);
    const before = await traffic.report();

    const start = performance.now();
    const outcome = await app.migrate(by).then(
      () => "applied",
      () => "failed",
    );
    const seconds = Math.round((performance.now() - start) / 100) / 10;
    await sleep(AFTER);
    const during = await traffic.report();
    await traffic.stop();

    const { rows } = await withClient(url, (client) =>
      client.query("select deadlocks::int from pg_stat_database where datname = $1", [name]),
    );
    const { counts, errors } = during;
    const rest = { ...rows[0], counts, errors: [...new Set(errors)] };
    return {
      version,
      by,
      outcome,
      seconds,
      before: longest(before),
      during: longest(during),
      ...rest,
    };
  } finally {
    await traffic.stop();
    await drop();
  }
}

function longest(report: Report): object {
  return Object.fromEntries(
    Object.entries(report.longest)
      .sort()
      .map(([what, ms]) => [what, Math.round(ms)]),
  );
}

const scratch = await Project.create();
const server = flags.url
  ? undefined
  : await PostgresServer.create({ shared_buffers: "512MB", max_wal_size: "4GB" });
try {
  for (const version of flags.from.split(",") as Version[]) {
    for (const by of flags.by.split(",") as Migrator[]) {
      for (let run = 0; run < Number(flags.repeats); run++) {
        console.log(
          JSON.stringify(await measure(flags.url ?? (server as PostgresServer).url(), version, by)),
        );
      }
    }
  }
} finally {
  await Promise.all([scratch.remove(), server?.remove()]);
}
