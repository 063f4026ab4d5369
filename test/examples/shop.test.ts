import { join } from "node:path";
import { expect, test } from "vitest";
import { orders } from "../../examples/shop/schema.js";
import { eventually } from "../support/events.js";
import { Project, root } from "../support/packed.js";
import { launch } from "../support/processes.js";
import { connect, postgresTest, testDatabase } from "../support/shop.js";

const checkout = new Project(root);

/** The demo's table, less the ids, which differ from run to run. */
async function runDemo(DATABASE_URL?: string) {
  const output = await checkout.run("npm", ["run", "--silent", "demo"], { DATABASE_URL });
  const rows = output.split("\n").filter((line) => /^\d/.test(line));
  return {
    output,
    table: rows.map((row) => row.replace(/^\d+ +(\w+ +\w+) +\d+/, "$1").replace(/ +/g, " ")),
  };
}

const STORY = [
  "Ada true charge-card completed 2 The lease ran out",
  "Ada true send-receipt completed 1",
  "Ada true refund completed 1",
  "Ada true pay-back failed 1 The card has been closed",
  "Ben true charge-card completed 2 The payment gateway timed out",
  "Ben true send-receipt completed 1",
  "Dev false charge-card completed 1",
  "Dev false send-receipt completed 1",
  "Dev false refund completed 1",
  "Dev false pay-back completed 1",
];

test("the demo tells its story on PGlite, and exits", async () => {
  const { output, table } = await runDemo();
  expect(output).toContain("on PGlite");
  expect(output).toContain("Cleo's order rolls back (out of stock)");
  expect(table).toEqual(STORY);
}, 180_000);

postgresTest(
  "the demo migrates an empty database, and can run on it again",
  async () => {
    const url = await testDatabase({ empty: true });
    expect((await runDemo(url)).table).toEqual(STORY);
    expect((await runDemo(url)).table).toEqual(STORY);

    const db = connect(url);
    const placed = await db.query.orders.findMany({ orderBy: orders.id });
    expect(placed.map((order) => order.customer).join()).toBe("Ada,Ben,Dev,Ada,Ben,Dev");
    expect(await db.query.jobs.findMany()).toHaveLength(20);
  },
  180_000,
);

postgresTest(
  "a checkout and a worker run as separate processes",
  async () => {
    const env = { DATABASE_URL: await testDatabase() };
    const worker = launch(join(root, "examples/shop/worker.ts"), {}, env);

    const placed = await checkout.run("tsx", ["examples/shop/checkout.ts", "Ben", "flaky"], env);
    expect(placed).toContain("Placed order 1.");
    await eventually(() => expect(worker.output).toContain("Completed send-receipt"));

    expect(await worker.kill("SIGTERM")).toEqual({ code: 0, signal: null });
    expect(worker.output).toContain("The payment gateway timed out");
    expect(await connect(env.DATABASE_URL).select().from(orders)).toMatchObject([
      { customer: "Ben", paid: true, receiptSent: true },
    ]);
  },
  180_000,
);
