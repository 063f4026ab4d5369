// Each action under a double click, Back and a reload, while a worker changes the lists.

import { PermanentError } from "drizzle-jobs";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { eventually, nextEvents } from "../../support/events.js";
import { inboxOf, stepsOf } from "../../support/queue-checks.js";
import { executablePath, useBrowser } from "./chromium.js";

describe.skipIf(!executablePath)("in Chromium", { timeout: 180_000 }, () => {
  const open = useBrowser();

  /** Both kinds of double click: the second half comes before the next page, and then on it. */
  async function clickTwice({ page, server }, name: string) {
    const button = page.getByRole("button", { name, exact: true });
    await button.hover();
    const { x, y, width, height } = await button.boundingBox();
    const { handler } = server;
    let posts = 0;
    // Chromium may drop the first request of a double click, so the server gets each one twice.
    server.handler = async (request, response) => {
      if (request.method === "POST" && posts++ === 0 && !request.url.includes("action=send")) {
        const { host, origin } = request.headers;
        await fetch(`http://${host}${request.url}`, { method: "POST", headers: { origin } });
      }
      return handler(request, response);
    };
    const loaded = page.waitForEvent("domcontentloaded");
    await page.mouse.dblclick(x + width / 2, y + height / 2);
    await loaded;
    await page.mouse.click(x + width / 2, y + height / 2, { clickCount: 2 });
    server.handler = handler;
  }

  const ACTIONS = [
    ["Retry", "Retry 2 jobs", "Retried 2 jobs.", "failed"],
    ["Run now", "Run 2 jobs now", "Brought forward 2 jobs.", "scheduled"],
    ["Wake", "Wake 2 jobs", "Woke 2 jobs.", "scheduled"],
    ["Cancel", "Cancel 2 jobs", "Cancelled 2 jobs.", "scheduled"],
    ["Delete", "Delete 2 jobs", "Deleted 2 jobs.", "failed"],
  ];

  test.for(
    ACTIONS.flatMap((action) => [
      [...action, true],
      [...action, false],
    ]),
  )(
    "%s: %s, once (%s From %s, with JavaScript: %s)",
    async ([action, confirm, report, status, javaScriptEnabled]) => {
      const shop = await open({ javaScriptEnabled });
      const { db, greet, worker, page, home, press, see } = shop;
      // Whatever is done to a job, the worker soon brings it back to the same list.
      const runs = new Map();
      const working = worker().handle(greet, async (job) => {
        runs.set(job.id, (runs.get(job.id) ?? 0) + 1);
        if (status === "failed") throw new PermanentError("No");
        if (action === "Run now") return job.snooze("1h");
        // A stop has parked jobs replayed, so for these only a sleep that has ended counts as a run.
        for (const nth of [1, 2, 3]) {
          runs.set(job.id, nth);
          await job.sleep(nth, "1h");
        }
      });
      const addTwo = async () => {
        const event = status === "failed" ? "failed" : action === "Run now" ? "snoozed" : "parked";
        const done = nextEvents(working, event, 2);
        await greet.enqueueMany(db, [1, 2]);
        await done;
      };
      await working.start();
      await addTwo();

      await page.goto(`${home}?view=jobs&status=${status}`);
      await page.getByLabel("Select all that match").check();
      await press(action);
      await see(`${confirm}?`);
      await addTwo();
      await page.reload();
      await clickTwice(shop, confirm);
      await see(report);

      await page.goBack();
      await see("This has been done");
      await see(report);
      expect(await page.locator("main button").count()).toBe(0);

      const again = action === "Cancel" || action === "Delete" ? 1 : 2;
      await eventually(() => expect([runs.get(1), runs.get(2)]).toEqual([again, again]));
      await working.stop();
      await working.drain();
      expect([1, 2, 3, 4].map((id) => runs.get(id))).toEqual([again, again, 1, 1]);
      const was = status === "failed" ? "failed" : "pending";
      const first = { Cancel: ["cancelled", "cancelled"], Delete: [] }[action] ?? [was, was];
      expect(await shop.statuses()).toEqual([...first, was, was]);
    },
  );

  test.for([true, false])(
    "Back clears the ticks and restores the filter (with JavaScript: %s)",
    async (javaScriptEnabled) => {
      const { db, greet, worker, page, home, press, see } = await open({ javaScriptEnabled });
      const finish = async () => {
        await greet.enqueueMany(db, [1, 2, 3]);
        await worker()
          .handle(greet, () => {})
          .drain();
      };
      await finish();
      await page.goto(`${home}?view=jobs&status=completed&name=greet`);
      for (const id of [1, 2, 3]) await page.getByLabel(`Select job ${id}`).check();
      await press("Delete");
      await see("Delete 3 jobs?");
      await finish();
      await page.goBack();
      await page.getByLabel("Select job 1").waitFor();
      expect(await page.locator("input:checked").count()).toBe(0);

      const name = page.getByLabel("Name", { exact: true });
      await name.fill("other");
      await page.getByLabel("Since").selectOption("1h");
      await press("Filter");
      await see("No job matches");
      await page.goBack();
      await page.getByLabel("Select job 1").waitFor();
      expect([await name.inputValue(), await page.getByLabel("Since").inputValue()]).toEqual([
        "greet",
        "",
      ]);
    },
  );

  test.for([true, false])(
    "a double click pauses one name (with JavaScript: %s)",
    async (javaScriptEnabled) => {
      const shop = await open({ javaScriptEnabled, viewport: { width: 1280, height: 1000 } });
      const { queue, admin, page, home, see } = shop;
      for (const name of ["archive", "export", "import"]) queue.define(name);
      const paused = async () =>
        (await admin.stats()).names.filter((one) => one.paused).map((one) => one.name);
      await page.goto(home);
      await clickTwice(shop, "Pause greet");
      await see("Paused greet.");
      expect(await paused()).toEqual(["greet"]);
      await clickTwice(shop, "Resume greet");
      await see("Resumed greet.");
      expect(await paused()).toEqual([]);
    },
  );

  test("a job's own buttons wake it once, and send one checked message", async () => {
    const shop = await open();
    const { db, queue, greet, worker, page, home, press, see } = shop;
    const approval = queue.message("approval", z.object({ by: z.string() }));
    const { id } = await greet.enqueue(db);
    const working = worker().handle(greet, async (job) => {
      await job.sleep("first", "1d");
      await Promise.all([job.sleep("second", "1d"), job.receive("one", approval)]);
    });
    await working.drain();
    await working.start();

    await page.goto(`${home}?view=job&id=${id}`);
    // A double click can select a word, and the page then rests. So the test reloads it.
    const clickAndReload = async (name: string, report: string) => {
      const parked = nextEvents(working, "parked");
      await clickTwice(shop, name);
      await see(report);
      await parked;
      await page.reload();
    };
    await clickAndReload("Wake", "Woke 1 job.");
    const data = page.getByLabel("Its data as JSON");
    await data.fill('{"by": 7}');
    await press("Send approval");
    await see("Nothing was sent.");
    expect(await data.inputValue()).toBe('{"by": 7}');

    await data.fill('{"by": "support"}');
    const target = await page.locator("form.send").evaluate((form) => form.action);
    await clickAndReload("Send approval", 'Sent "approval".');
    const repeat = await page.request.post(target, {
      multipart: { data: '{"by": "support"}' },
      headers: { origin: new URL(home).origin },
    });
    expect(await repeat.text()).toContain("Sent &quot;approval&quot;.");
    await see('got "approval"');

    const steps = Object.values(await stepsOf(db, id)).filter(
      ({ status }) => status === "completed",
    );
    expect(steps.map(({ name }) => name).sort()).toEqual(["first", "one"]);
    expect(await inboxOf(db, id)).toEqual([]);
  });
});
