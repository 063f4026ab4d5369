// The example agent's page.
import type { IncomingMessage } from "node:http";
import { join } from "node:path";
import { getRequestListener } from "@hono/node-server";
import { describe, expect, test } from "vitest";
import { executablePath, usePage } from "../dashboard/browser/chromium.js";
import { serve } from "../dashboard/support.js";
import { aborted, eventually, gate } from "../support/events.js";
import { root } from "../support/packed.js";
import { launch } from "../support/processes.js";
import { postgres, postgresTest, testDatabase } from "../support/shop.js";
import { openChat, words } from "./agent-support.js";

describe.skipIf(!executablePath)("in Chromium", { timeout: 180_000 }, () => {
  const newPage = usePage();

  async function visit(home: string) {
    const { page, ...rest } = await newPage(home);
    await page.goto(home);
    const say = async (question: string) => {
      await page.locator("#send:enabled").waitFor();
      await page.keyboard.type(`${question}\n`);
    };
    /** Waits until the answers on the page read exactly so. */
    const reads = (...answers: string[]) =>
      eventually(async () =>
        expect(await page.locator(".answer").allTextContents()).toEqual(answers),
      );
    return { page, ...rest, say, reads };
  }

  async function open() {
    const chat = await openChat();
    const listener = getRequestListener(chat.app.fetch);
    const watches: IncomingMessage[] = [];
    const home = await serve((request, response) => {
      if (request.url.endsWith("/events")) watches.push(request);
      return listener(request, response);
    });
    return { ...chat, watches, ...(await visit(home)) };
  }

  test.for(["PGlite", "PostgreSQL"])(
    "the demo starts on %s, and works by keyboard",
    async (on, { skip }) => {
      skip(on === "PostgreSQL" && !postgres);
      const DATABASE_URL = on === "PostgreSQL" ? await testDatabase({ empty: true }) : "";
      const demo = launch(join(root, "examples/agent/main.ts"), {}, { PORT: "0", DATABASE_URL });
      const home = await eventually(
        () => /http:\/\/127\.0\.0\.1:\d+/.exec(demo.output)[0],
        120_000,
      );
      const { page, say, see, reads, complaints } = await visit(home);
      const keys = async (...names: string[]) => {
        for (const name of names) await page.keyboard.press(name);
      };

      await say("Refund order 7");
      await see("Waiting for your approval.");
      await page.reload();
      await see("refund(7)");
      await keys("Shift+Tab", "Enter");
      await see("email(7)");
      await keys("Shift+Tab", "Shift+Tab", "Enter");
      await reads(
        "I can refund order 7, if you agree. refund(7)Refunded order 7." +
          "The money is on its way. Shall I tell the customer? email(7)Not run: you declined." +
          "That is all from me. ",
      );
      // An answer that waits for an approval cannot end before the Stop reaches it.
      await say("Refund order 8");
      await see("refund(8)");
      await keys("Tab", "Enter");
      await see("I can refund order 8, if you agree. refund(8)Stopped.");
      expect(complaints).toEqual([]);
      expect(await demo.kill("SIGINT")).toEqual({ code: 0, signal: null });
    },
  );

  test("an answer goes on after a reload and after a lost connection, with each word once", async () => {
    const { page, worker, watches, say, reads } = await open();
    const [third, end] = [gate(), gate()];
    await worker(async function* () {
      yield* words("One", "two");
      await third.opened;
      yield* words("three");
      await end.opened;
    }).start();

    await say("Count");
    await reads("One two ");
    await page.reload();
    await reads("One two ");
    watches.at(-1).socket.destroy();
    third.open();
    await reads("One two three ");
    expect(watches.map(({ headers }) => headers["last-event-id"])).toEqual([
      undefined,
      undefined,
      "2",
    ]);
    end.open();
    await page.locator("#send:enabled").waitFor();
    await reads("One two three ");
  });

  test("Stop aborts the model and keeps its words, the chat goes on, and text stays text", async () => {
    const { page, worker, say, press, reads, complaints } = await open();
    const stopped = gate();
    await worker(async function* (turns, signal) {
      yield* words(turns.at(-1).question);
      if (turns.length === 2) stopped.open(void (await aborted(signal)));
    }).start();

    const html = "<img src=x><b>Bold</b>";
    await say("First");
    await reads("First ");
    await say(html);
    await reads("First ", `${html} `);
    await press("Stop");
    await stopped.opened;
    await say("Third");
    await reads("First ", `${html} Stopped.`, "Third ");
    await page.reload();
    await reads("First ", `${html} Stopped.`, "Third ");
    expect(await page.locator(".question").allTextContents()).toEqual(["First", html, "Third"]);
    expect(complaints).toEqual([]);
  });

  postgresTest(
    "no word is doubled when the worker is killed in the middle of an answer",
    async () => {
      const { url, page, worker, say, reads } = await open();
      const doomed = launch(new URL("programs/agent-worker.ts", import.meta.url), { url });
      await say("Count");
      await reads("One two ");
      await doomed.kill();

      // The saved answer would hide doubled words, so the page is read while the stream is still open.
      const end = gate();
      await worker(async function* () {
        yield* words("One", "two", "three");
        await end.opened;
      }).start();
      await reads("One two three ");
      end.open();
      await page.locator("#send:enabled").waitFor();
      await page.reload();
      await reads("One two three ");
    },
  );
});
