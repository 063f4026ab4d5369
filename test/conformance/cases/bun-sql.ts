import { expect, onTestFinished, test } from "vitest";
import { withClient } from "../../support/databases.js";
import { eventually, nextEvents } from "../../support/events.js";
import { BUN_SQL } from "../setups.js";
import type { Cases } from "../suite.js";

const OTHERS = `select * from pg_stat_activity
  where datname = current_database() and backend_type = 'client backend'
    and pid <> pg_backend_pid()`;
const HISTORY = 20_000;

const ask = (url: string, query: string) =>
  withClient(url, async (client) => (await client.query(query)).rows);

const addHistory = (url: string) =>
  ask(
    url,
    `insert into jobs (name, payload, status, finished_at)
      select 'old', '1', 'completed', now() from generate_series(1, ${HISTORY})`,
  );

/** A backend reports what it has read when it ends. */
async function rowsScanned(url: string) {
  await eventually(async () => expect(await ask(url, OTHERS)).toEqual([]));
  const scanned =
    "select seq_tup_read::int as rows from pg_stat_user_tables where relname = 'jobs'";
  return (await ask(url, scanned))[0].rows;
}

export default ((setup, open) => {
  if (setup !== BUN_SQL) return;

  /** The app on another client of Bun's. */
  async function openWith(url: (given: string) => string, options = {}) {
    const app = await open();
    const client = new app.db.$client.constructor(url(app.url), { max: 1, ...options });
    onTestFinished(() => client.close({ timeout: 0 }));
    await app.close();
    await eventually(async () => expect(await ask(app.url, OTHERS)).toEqual([]));
    const session = Object.create(app.db.session, { client: { value: client } });
    const db = Object.create(app.db, { session: { value: session }, $client: { value: client } });
    return { ...app, db };
  }

  // With cached plans, it is `job.complete` that scans, and the claim of a job with a limit.
  const kinds = [{}, { limit: { concurrency: 2 } }];
  test.for(kinds)(
    "a worker that warmed up on a small table scans no large one: %j",
    async (kind) => {
      const { db, url, close, queue, worker } = await open({ max: 1 });
      const anything = {
        "~standard": { version: 1, vendor: "", validate: (value) => ({ value }) },
      };
      const job = queue.define("planned", { result: anything, ...kind });
      const warm = worker().handle(job, ({ payload, complete }) =>
        payload ? complete(() => 1) : 1,
      );
      const runBothKinds = async () => {
        for (const payload of [true, false]) {
          const completed = nextEvents(warm, "completed");
          await job.enqueue(db, payload);
          await completed;
        }
      };
      await warm.start();
      await runBothKinds();
      await ask(url, "analyze jobs; select pg_stat_reset()");
      // Postgres settles on a plan at a statement's sixth run.
      for (let round = 0; round < 8; round++) await runBothKinds();

      await addHistory(url);
      await runBothKinds();

      await warm.stop();
      await close();
      expect(await rowsScanned(url)).toBeLessThan(HISTORY);
    },
  );

  test("an app that warmed up on a small table scans no large one", async () => {
    const { db, url, close, queue } = await open({ max: 1 });
    const job = queue.define("keyed");
    const enqueueAndCancel = async (round: number) => {
      const { id } = await job.enqueue(db, round, { uniqueKey: `key ${round}` });
      await db.transaction((tx) => queue.cancel(tx, id));
    };
    await enqueueAndCancel(0);
    await ask(url, "analyze jobs; select pg_stat_reset()");
    for (let round = 1; round < 9; round++) await enqueueAndCancel(round);
    await addHistory(url);
    await enqueueAndCancel(9);
    await close();
    expect(await rowsScanned(url)).toBeLessThan(HISTORY);
  });

  test.for(["on", "off"])("text stays text with standard_conforming_strings %s", async (value) => {
    const connection = { standard_conforming_strings: value };
    const { db, orm, schema, queue } = await openWith((url) => url, { connection });
    const job = queue.define("quoted");
    const texts = ["'", "\\", "\\'); select 1; --", "$1 $& $$", "\\x27 \\047", "é 😀 \n"];
    for (const text of texts) await job.enqueue(db, text, { uniqueKey: text });
    expect((await job.claim(db, { limit: 10 })).map(({ payload }) => payload)).toEqual(texts);

    const withKey = (text) => orm.eq(schema.jobs.uniqueKey, text);
    await expect(queue.cancel(db, withKey("\0'"))).rejects.toMatchObject({
      cause: { code: "22021" },
    });
    for (const text of texts) expect(await queue.cancel(db, withKey(text))).toBe(1);
  });

  test("the worker's two connections have the settings of the app's", async () => {
    const connection = { application_name: "the shop" };
    const { db, url, queue, worker } = await openWith((url) => url, { connection });
    await worker({}, db)
      .handle(queue.define("named"), () => {})
      .start();
    await db.$client.unsafe("select");
    const names = (await ask(url, OTHERS)).map((row) => row.application_name);
    expect(names).toEqual(Array(3).fill("the shop"));
  });

  test("a worker uses the app's pool when Postgres has no room for its own connections", async () => {
    const role = `drizzle_jobs_${crypto.randomUUID().replaceAll("-", "")}`;
    const asRole = (url: string) => Object.assign(new URL(url), { username: role, password: role });
    const { db, url, queue, worker, errors } = await openWith((url) => asRole(url).href);
    await ask(
      url,
      `create role ${role} login password '${role}' connection limit 1
      in role pg_read_all_data, pg_write_all_data`,
    );
    onTestFinished(async () => void (await ask(url, `drop role ${role}`)));
    const job = queue.define("cramped");
    await job.enqueue(db);
    await worker({}, db)
      .handle(job, () => {})
      .drain();
    expect(await ask(url, "select status from jobs")).toEqual([{ status: "completed" }]);
    errors.length = 0; // the refusals may be reported
  });

  test.for(["disable", "prefer", "require", "verify-ca", "verify-full"])(
    "the worker's connections keep sslmode=%s",
    async (mode) => {
      const { db, url, queue, worker, errors } = await openWith((url) => `${url}?sslmode=${mode}`);
      const SQL = db.$client.constructor;
      const made = [];
      function Watched(...given) {
        const client = new SQL(...given);
        made.push(client.options.sslMode);
        return client;
      }
      Object.defineProperty(db.$client, "constructor", { value: Watched });

      // The test's server may have no TLS. So that the worker gets as far as its own connection,
      // the pool's queries go another way.
      const plain = new SQL(url);
      onTestFinished(() => plain.close({ timeout: 0 }));
      const session = Object.create(db.session, { client: { value: plain } });
      const secure = worker({}, Object.create(db, { session: { value: session } }));
      await secure.handle(queue.define("secure"), () => {}).start();
      await secure.stop();
      expect(new Set(made)).toEqual(new Set([db.$client.options.sslMode]));
      errors.length = 0;
    },
  );

  test("a worker hears notifications again after the connection for them is cut", async () => {
    const { db, url, queue, worker } = await open();
    const job = queue.define("heard");
    const listener = worker({ pollInterval: "1h", lease: "1h" }).handle(job, () => {});
    await listener.start();
    const listening = () => ask(url, `${OTHERS} and query ~* '^listen' and state = 'idle'`);
    const [{ pid }] = await listening();

    const completed = nextEvents(listener, "completed");
    await ask(url, `select pg_terminate_backend(${pid})`);
    await job.enqueue(db);
    await completed;
    await eventually(async () => {
      expect(await listening()).toEqual([expect.not.objectContaining({ pid })]);
    });
  });
}) satisfies Cases;
