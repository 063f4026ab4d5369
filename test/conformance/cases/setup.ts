import { expect, onTestFinished, test } from "vitest";
import type { Cases } from "../suite.js";

export default ((_, open) => {
  test("a worker refuses tables that every role can reach", async () => {
    const { db, orm, queue, worker } = await open();
    await db.execute(orm.sql`grant select (payload) on jobs to public`);
    onTestFinished(async () => {
      await db.execute(orm.sql`revoke select (payload) on jobs from public`);
    });
    const exposed = worker().handle(queue.define("exposed"), () => {});
    await expect(exposed.drain()).rejects.toMatchObject({
      code: "UNSAFE_SETUP",
      message: expect.stringContaining("(PUBLIC) can reach public.jobs with no row-level security"),
    });
  });
}) satisfies Cases;
