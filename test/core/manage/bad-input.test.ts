import { and } from "drizzle-orm";
import { expect, test } from "vitest";
import { refusalOf } from "../../support/queue-checks.js";
import { define, expectInvalid, newQueue } from "../../support/refusals.js";

test.for([and(), null, true, "1", 1.5, { id: 1 }])("cancel and retry refuse %o", async (which) => {
  const { cancel, retry } = newQueue();
  expectInvalid(await refusalOf((db) => cancel(db, which as never)), /id or a Drizzle condition/);
  expectInvalid(await refusalOf((db) => retry(db, which as never)), /id or a Drizzle condition/);
});

test.for([[() => define().pause(), "a Drizzle `db` or `tx`"]])(
  "a call is refused with: $1",
  async ([call, text]) => {
    expect((await refusalOf(call)).message).toContain(text);
  },
);
