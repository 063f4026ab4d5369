// `drizzle-jobs migrate` upgrades the schema while an app and workers of an earlier release use it.
import { expect, onTestFinished } from "vitest";
import { eventually } from "../support/events.js";
import { Project } from "../support/packed.js";
import { postgresTest, testDatabase } from "../support/shop.js";
import { migratingApp } from "./app.js";
import { definitions } from "./database.js";
import { buildRelease } from "./releases.js";
import { startTraffic } from "./traffic.js";

postgresTest.for(["0.1.0", "0.2.0"] as const)(
  "a busy app and workers of %s see no error",
  async (version) => {
    const url = await testDatabase({ empty: true });
    const folder = await Project.create();
    onTestFinished(() => folder.remove());
    const app = await migratingApp(folder, url);
    await app.migrateTo(version);
    await app.generate();
    const traffic = startTraffic({ url, release: buildRelease(version), orders: 1_000 });
    onTestFinished(traffic.stop);
    await traffic.ready();

    await app.migrate("drizzle-jobs");
    expect((await traffic.report()).errors).toEqual([]);
    await eventually(async () => {
      const { counts, errors } = await traffic.report();
      expect.soft(errors).toEqual([]);
      expect(counts.job).toBeGreaterThan(0);
    });
    await app.migrate("drizzle-kit");
    expect(await definitions(url)).toEqual(await definitions(await testDatabase()));
  },
);
