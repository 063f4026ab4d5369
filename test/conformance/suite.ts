// Runs every file in cases/ on every setup. To add cases, add a file there.
import type { Queue, WorkerOptions } from "drizzle-jobs";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createDatabase, withClient } from "../support/databases.js";
import { INSTALL_TIMEOUT } from "../support/packed.js";
import { postgres } from "../support/shop.js";
import { type App, fixture, installApp, type Major } from "./install.js";
import { SETUPS, type Setup } from "./setups.js";

/** What a file in cases/ exports as its default. It declares the tests that fit `setup`. */
export type Cases = (setup: Setup, open: (options?: OpenOptions) => Promise<Opened>) => void;

interface OpenOptions {
  max?: number;
  /** Gives another way to the database, such as a pooler. */
  via?(url: string): Promise<string>;
}

type Opened = Awaited<ReturnType<typeof openApp>>;
type Store = Awaited<ReturnType<typeof createStore>>;

const files = import.meta.glob<Cases>("./cases/*.ts", { eager: true, import: "default" });

/** Declares the suite, and gives the installed app to further tests in the same file. */
export function conformance(major: Major, extra?: Record<string, string>, setups = SETUPS) {
  let app: App;
  beforeAll(async () => {
    app = await installApp(major, extra);
    return () => app.project.remove();
  }, INSTALL_TIMEOUT);

  for (const setup of setups.filter(({ only = major }) => only === major)) {
    describeSetup(setup, () => app);
  }

  const options = { timeout: INSTALL_TIMEOUT };
  test.for(["typescript", "typescript-5"])("the types hold under %s", options, (compiler) =>
    checkTypes(app, major, compiler),
  );
  return () => app;
}

/** Declares every case on one setup. */
export function describeSetup(setup: Setup, installed: () => App) {
  describe.skipIf(!setup.embedded && !postgres)(setup.name, () => {
    let store: Store;
    beforeAll(async () => {
      store = await createStore(installed(), setup);
    });
    afterAll(() => store?.remove());
    for (const cases of Object.values(files)) {
      cases(setup, (options) => openApp(installed(), setup, store, options));
    }
  });
}

/** Compiles app/types twice, since Drizzle has other declarations for `require`. */
async function checkTypes(app: App, major: Major, compiler: string) {
  const compilerOptions = { strict: true, module: "nodenext", skipLibCheck: true, noEmit: true };
  const project = await app.project.child({ "tsconfig.json": JSON.stringify({ compilerOptions }) });
  for (const type of ["module", "commonjs"]) {
    await project.write({
      [`${type}/package.json`]: JSON.stringify({ type }),
      [`${type}/checks.ts`]: await fixture("types/checks.ts"),
      [`${type}/tables.ts`]: await fixture("types/tables.ts"),
      [`${type}/drizzle.ts`]: await fixture(`types/drizzle-${major}.ts`),
    });
  }
  expect(await project.run("node", [`../node_modules/${compiler}/bin/tsc`])).toBe("");
}

/** A migrated database that one setup's tests share. */
async function createStore(app: App, setup: Setup) {
  if (setup.embedded) {
    const pglite = new app.modules.PGlite();
    await pglite.exec(app.migration);
    return { url: "", pglite, remove: () => pglite.close() };
  }
  const { url, drop } = await createDatabase(postgres.url);
  await withClient(url, (client) => client.query(app.migration));
  return { url, pglite: undefined, remove: drop };
}

/** A new `db` on empty tables, with a new queue. A test fails if its workers report an error. */
async function openApp(app: App, setup: Setup, store: Store, { max = 4, via }: OpenOptions = {}) {
  const modules = app[setup.modules ?? "modules"];
  const { library, orm, schema, withReplicas, createAdmin, createDashboard } = modules;
  const { db, close } = await setup.open(modules, {
    ...store,
    max,
    ...(via && { url: await via(store.url) }),
  });
  let closing: Promise<unknown> | undefined;
  const closeOnce = () => (closing ??= close());
  onTestFinished(async () => void (await closeOnce()));

  const tables = Object.values(schema).filter((value) => orm.is(value, orm.Table));
  await db.execute(orm.sql`truncate ${orm.sql.join(tables, orm.sql`, `)}`);

  const queue: Queue<{ orderId?: number }> = library.createQueue(schema);
  const errors: unknown[] = [];
  const worker = (options: WorkerOptions = {}, on = db) => {
    const created = queue.worker(on, { logger: false, ...options });
    created.on("error", ({ error }) => errors.push(error));
    onTestFinished(async () => {
      await created.stop({ grace: 0 });
      expect(errors).toEqual([]);
    });
    return created;
  };
  const rows = (table = schema.jobs) => db.select().from(table).orderBy(table.id);

  const { url } = store;
  return {
    ...{
      db,
      url,
      close: closeOnce,
      library,
      orm,
      schema,
      withReplicas,
      createAdmin,
      createDashboard,
    },
    ...{ queue, worker, errors, rows },
  };
}
