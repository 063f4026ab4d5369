import { getRequestListener } from "@hono/node-server";
import { Hono } from "hono";
import { compress } from "hono/compress";
import { csrf } from "hono/csrf";
import { secureHeaders } from "hono/secure-headers";
import { describe, expect, test } from "vitest";
import { executablePath, usePage } from "../../dashboard/browser/chromium.js";
import { openDashboard, serve } from "../../dashboard/support.js";

describe.skipIf(!executablePath)("under Hono, in Chromium", { timeout: 120_000 }, () => {
  const newPage = usePage();

  test("an operator answers a wait, follows a stream, and retries from a step by keyboard", async () => {
    const { db, queue, admin, greet, worker, dashboard } = await openDashboard();
    const area = new Hono().all("/jobs/*", (c) => dashboard(c.req.raw));
    const app = new Hono().use(secureHeaders(), csrf(), compress()).route("/admin", area);
    const origin = await serve(getRequestListener(app.fetch, { overrideGlobalObjects: false }));
    const { page, complaints, press, see } = await newPage(origin);

    const decided = queue.message("decided");
    const { id } = await greet.enqueue(db, null, { maxAttempts: 1 });
    let finish: () => void;
    const finished = new Promise<void>((resolve) => (finish = resolve));
    let runs = 0;
    await worker()
      .handle(greet, async (job) => {
        await job.receive("manager", decided);
        const { data } = await job.receive("finance", decided);
        await job.stream("answer", async function* () {
          runs++;
          yield* ["Dear ", data];
          await finished;
        });
        await job.step("mail", () => runs > 1 || Promise.reject(new Error("Mailbox full")));
      })
      .start();

    // What was typed for one wait does not turn up in the next one's form.
    await page.goto(`${origin}/admin/jobs?view=job&id=${id}`);
    const data = page.getByLabel("Its data as JSON");
    await data.fill('"for the manager"');
    await data.blur();
    await admin.send(id, "decided");
    await see("To the wait finance");
    expect(await data.inputValue()).toBe("");
    await data.fill('"Ada"');
    await press("Send decided");
    await see('Sent "decided".');
    await page.mouse.move(0, 0);
    await see("Dear Ada");
    finish();
    await see("Failed for good in mail");

    await page.locator("#step-1 summary").focus();
    for (const key of ["End", "ArrowUp", "ArrowRight"]) await page.keyboard.press(key);
    await page
      .locator("#step-3")
      .getByRole("link", { name: "Retry from this step" })
      .press("Enter");
    await page.getByRole("button", { name: 'Retry 1 job from "answer"' }).press("Enter");
    await page.locator("h1", { hasText: "Completed" }).waitFor();
    expect([runs, complaints]).toEqual([2, []]);
  });
});
