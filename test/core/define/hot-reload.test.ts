import { createQueue } from "drizzle-jobs";
import { expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { errorOf } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

test("a module that is run again is pointed to hotReload, with which its new code counts", async () => {
  const { db, queue: strict } = await openShop();
  const load = (queue, payload) => ({
    job: queue.define("job", { payload }),
    note: queue.message("note"),
  });
  load(strict, z.string());
  expect((await errorOf(() => load(strict, z.string()))).message).toContain("hotReload: true");

  const queue = createQueue(schema, { hotReload: true });
  await load(queue, z.string()).job.enqueue(db, "old");
  const { job } = load(
    queue,
    z.coerce.string().transform((text) => text.toUpperCase()),
  );
  await job.enqueue(db, 1);
  expect((await job.claim(db, { limit: 2 })).map(({ payload }) => payload)).toEqual(["OLD", "1"]);
});
