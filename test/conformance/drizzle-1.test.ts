// test/conformance/package checks drizzle-kit under Drizzle 0.45. This file adds that for 1.0.
import { describe, expect } from "vitest";
import { withClient } from "../support/databases.js";
import { INSTALL_TIMEOUT } from "../support/packed.js";
import { postgresTest, testDatabase } from "../support/shop.js";
import { conformance } from "./suite.js";

const installed = conformance(1);

describe("drizzle-kit", { timeout: INSTALL_TIMEOUT }, () => {
  async function emptyDatabase() {
    const url = await testDatabase({ empty: true });
    const kit = (command: string) =>
      installed().project.run("drizzle-kit", [command], { APP_DATABASE_URL: url });
    const indexes = "select indexdef from pg_indexes where indexname ~ 'jobs_pending_idx$'";
    const expectMigrated = async () => {
      const { rows } = await withClient(url, (client) => client.query(indexes));
      const partial = { indexdef: expect.stringContaining("WHERE (status = 'pending'::text)") };
      expect(rows).toEqual([partial, partial]);
      expect(await kit("push")).toContain("No changes detected");
    };
    return { kit, expectMigrated };
  }

  postgresTest("migrates, and finds no second diff", async () => {
    const { kit, expectMigrated } = await emptyDatabase();
    await kit("migrate");
    expect(await kit("generate")).toContain("No schema changes");
    await expectMigrated();
  });

  postgresTest("pushes, and finds no second diff", async () => {
    const { kit, expectMigrated } = await emptyDatabase();
    await kit("push");
    await expectMigrated();
  });
});
